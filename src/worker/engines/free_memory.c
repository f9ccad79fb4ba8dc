#include "worker/engines/free_memory.h"

#include <sys/param.h>

void free_memory_init(struct free_memory *memory, const struct resources *resources,
                      const struct settings *settings, const char *library)
{
	struct error ignored; /* the block service has reported it */

	*memory = (struct free_memory){resources, .measures_host = !settings->model_memory,
	                               .message = KVY__FREE_MEMORY__INIT};
	memory->message.gpus = memory->gpus;
	if (settings->vram_budget)
		gpu_budget_parse(settings->vram_budget, &memory->vram_budget, &ignored);
	if (resources->device_count && !resources->message.integrated && !settings->gpu_memory)
		memory->meter =
			gpu_meter_open(library, resources->devices, resources->device_count);
}

void free_memory_finish(struct free_memory *memory)
{
	gpu_meter_close(memory->meter);
}

Kvy__FreeMemory *free_memory_measure(struct free_memory *memory, uint64_t vram_tier_bytes)
{
	const struct resources *resources = memory->resources;
	Kvy__FreeMemory *message = &memory->message;

	if (memory->measures_host) {
		uint64_t available = ram_measure("").available;

		message->host = MAX(available, 1);
	}
	message->n_gpus = memory->meter && gpu_meter_read(memory->meter, memory->gpus)
	                          ? resources->device_count
	                          : 0;
	for (size_t i = 0; i < message->n_gpus; i++) {
		const struct gpu_device *device = &resources->devices[i];
		uint64_t in_tier =
			MIN(vram_tier_bytes, gpu_budget_on(&memory->vram_budget, device));

		memory->gpus[i] = MIN(memory->gpus[i] + in_tier, device->memory);
	}
	return message->host || message->n_gpus ? message : NULL;
}

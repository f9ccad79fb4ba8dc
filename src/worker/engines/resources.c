#include "worker/engines/resources.h"
#include "base/units.h"
#include "gpu/device.h"

#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

_Static_assert(GPU_MAX_DEVICES <= MAX_GPUS, "every device needs a bit of a mask");

/* The operator's label of the same key wins. */
static void add_automatic_label(struct words *labels, const char *key, const char *value)
{
	size_t length = strlen(key);

	for (size_t i = 0; i < labels->count; i++)
		if (strncmp(labels->items[i], key, length) == 0 && labels->items[i][length] == '=')
			return;
	words_add(labels, xformat("%s=%s", key, value));
}

static bool read_gpu_memory(struct resources *resources, const char *setting, struct error *error)
{
	struct words sizes = {0};

	words_add_list(&sizes, setting);
	bool valid = sizes.count <= MAX_GPUS;
	for (size_t i = 0; i < sizes.count && valid; i++)
		valid = parse_size(sizes.items[i], &resources->gpu_memory[i]) &&
		        resources->gpu_memory[i] >= MIB && resources->gpu_memory[i] <= 65536 * GIB;
	resources->message.n_gpu_memory = sizes.count;
	words_finish(&sizes);
	return valid || fail(error,
	                     "--gpu-memory (KVYARD_GPU_MEMORY): '%s' is not a list of up to %d "
	                     "sizes, like 80GiB,80GiB",
	                     setting, MAX_GPUS);
}

static void find_gpus(struct resources *resources)
{
	struct gpu_device devices[GPU_MAX_DEVICES];
	Kvy__Resources *message = &resources->message;
	struct error why_none;
	char architecture[16];

	message->n_gpu_memory = gpu_discover(devices, &why_none);
	for (size_t i = 0; i < message->n_gpu_memory; i++)
		resources->gpu_memory[i] = devices[i].memory;
	if (message->n_gpu_memory == 0)
		return;
	message->integrated = devices[0].integrated;
	snprintf(architecture, sizeof(architecture), "sm_%d", devices[0].architecture);
	add_automatic_label(&resources->labels, "cuda", architecture);
}

bool resources_find(struct resources *resources, const struct replica_host *host,
                    struct error *error)
{
	const struct settings *settings = host->settings;
	uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	Kvy__Resources *message = &resources->message;
	struct utsname system;

	kvy__resources__init(message);
	if (!words_add_labels(&resources->labels, settings->labels, error))
		return fail_within(error, "--labels (KVYARD_LABELS)");
	if (!read_gpu_memory(resources, settings->gpu_memory, error))
		return false;
	if (!settings->gpu_memory)
		find_gpus(resources);
	uname(&system);
	add_automatic_label(&resources->labels, "node", host->node);
	add_automatic_label(&resources->labels, "arch", system.machine);
	message->labels = resources->labels.items;
	message->n_labels = resources->labels.count;
	message->gpu_memory = resources->gpu_memory;
	message->memory = settings->model_memory;
	if (!message->memory && installed > settings->ram_budget)
		message->memory = installed - settings->ram_budget;
	message->allows_exec = !settings->forbid_exec;
	return true;
}

void resources_finish(struct resources *resources)
{
	words_finish(&resources->labels);
}

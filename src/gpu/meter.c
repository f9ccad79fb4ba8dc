#include "gpu/meter.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UUID_SIZE sizeof("GPU-00112233-4455-6677-8899-aabbccddeeff")

struct nvml_memory {
	unsigned long long total, free, used;
};

/* Each of the library's functions returns 0 for success. */
struct gpu_meter {
	void *library;
	int (*read)(void *handle, struct nvml_memory *memory);
	int (*shut_down)(void);
	bool has_started;
	size_t count;
	void *handles[GPU_MAX_DEVICES];
};

/* ISO C has no cast from an object's pointer to a function's. */
static bool find_function(void *library, const char *name, void *function)
{
	void *address = dlsym(library, name);

	memcpy(function, &address, sizeof(address));
	return address != NULL;
}

static void format_uuid(const struct gpu_id *id, char text[UUID_SIZE])
{
	text = stpcpy(text, "GPU");
	for (size_t i = 0; i < sizeof(id->bytes); i++) {
		bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;

		text += sprintf(text, "%s%02x", starts_group ? "-" : "", id->bytes[i]);
	}
}

static bool start(struct gpu_meter *meter, const struct gpu_device *devices)
{
	int (*initialize)(void), (*find_device)(const char *uuid, void **handle);
	char uuid[UUID_SIZE];

	meter->has_started =
		find_function(meter->library, "nvmlInit_v2", &initialize) &&
		find_function(meter->library, "nvmlDeviceGetHandleByUUID", &find_device) &&
		find_function(meter->library, "nvmlDeviceGetMemoryInfo", &meter->read) &&
		find_function(meter->library, "nvmlShutdown", &meter->shut_down) &&
		initialize() == 0;
	for (size_t i = 0; meter->has_started && i < meter->count; i++) {
		format_uuid(&devices[i].id, uuid);
		if (find_device(uuid, &meter->handles[i]) != 0)
			return false;
	}
	return meter->has_started;
}

struct gpu_meter *gpu_meter_open(const char *library, const struct gpu_device *devices,
                                 size_t count)
{
	struct gpu_meter *meter = calloc(1, sizeof(*meter));

	if (!meter)
		return NULL;
	meter->count = count;
	meter->library = dlopen(library, RTLD_NOW | RTLD_NODELETE);
	if (meter->library && start(meter, devices))
		return meter;
	gpu_meter_close(meter);
	return NULL;
}

void gpu_meter_close(struct gpu_meter *meter)
{
	if (meter && meter->has_started)
		meter->shut_down();
	if (meter && meter->library)
		dlclose(meter->library);
	free(meter);
}

bool gpu_meter_read(struct gpu_meter *meter, uint64_t *free_bytes)
{
	struct nvml_memory memory;

	for (size_t i = 0; i < meter->count; i++) {
		if (meter->read(meter->handles[i], &memory) != 0)
			return false;
		free_bytes[i] = memory.free;
	}
	return true;
}

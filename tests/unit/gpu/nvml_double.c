/* In place of libnvidia-ml.so.1: it knows any well-formed UUID, and has 1 MiB free on each GPU. */
#include <regex.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

struct nvml_memory {
	unsigned long long total, free, used;
};

EXPORTED int nvmlInit_v2(void);
EXPORTED int nvmlShutdown(void);
EXPORTED int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle);
EXPORTED int nvmlDeviceGetMemoryInfo(void *handle, struct nvml_memory *memory);

static int users;

int nvmlInit_v2(void)
{
	users++;
	return 0;
}

int nvmlShutdown(void)
{
	users--;
	return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle)
{
	regex_t form;

	regcomp(&form, "^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", REG_EXTENDED | REG_NOSUB);
	int code = regexec(&form, uuid, 0, NULL, 0);
	regfree(&form);
	*handle = &users;
	return code;
}

int nvmlDeviceGetMemoryInfo(void *handle, struct nvml_memory *memory)
{
	*memory = (struct nvml_memory){3 << 20, 1 << 20, 2 << 20};
	return handle != &users || users == 0;
}

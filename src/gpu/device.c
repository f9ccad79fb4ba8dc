#include "gpu/runtime.h"

void gpu_number_by_bus(void)
{
	setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 0);
}

size_t gpu_discover(struct gpu_device devices[GPU_MAX_DEVICES], struct error *error)
{
	int count = 0;
	int code = gpu_runtime.count_devices(&count);
	size_t found = 0;

	if (code)
		count = 0;
	for (int ordinal = 0; ordinal < count && found < GPU_MAX_DEVICES; ordinal++) {
		code = gpu_runtime.describe(ordinal, &devices[found]);
		found += code == 0;
	}
	if (!found)
		error_format(error, "no GPU can be used: %s",
		             code ? gpu_runtime.explain(code) : "the driver lists none");
	return found;
}

bool gpu_current(int *ordinal)
{
	int count;

	/* Selecting it binds its context to a thread that has made no CUDA call yet. */
	return gpu_runtime.count_devices(&count) == 0 && count > 0 &&
	       gpu_runtime.current(ordinal) == 0 && gpu_runtime.select(*ordinal) == 0;
}

bool gpu_select(int ordinal)
{
	return gpu_runtime.select(ordinal) == 0;
}

bool gpu_reaches(const void *memory, size_t size)
{
	return memory && size && (uintptr_t)memory <= UINTPTR_MAX - size &&
	       gpu_runtime.check_address(memory) == 0 &&
	       gpu_runtime.check_address((const uint8_t *)memory + size - 1) == 0;
}

bool gpu_pin(int ordinal, void *memory, size_t size, struct error *error)
{
	int code = gpu_runtime.select(ordinal);

	if (!code)
		code = gpu_runtime.pin(memory, size);
	return !code ||
	       fail(error, "cannot pin %zu bytes of RAM: %s", size, gpu_runtime.explain(code));
}

void gpu_unpin(int ordinal, void *memory)
{
	if (gpu_runtime.select(ordinal) == 0)
		gpu_runtime.unpin(memory);
}

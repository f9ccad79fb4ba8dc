/* The real runtime. It is linked statically, and finds the driver on its first call. */
#include "gpu/kernel.h"
#include "gpu/runtime.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(cudaIpcMemHandle_t) == sizeof(struct gpu_handle), "a handle fits");

static const char *explain(int code)
{
	if (code == cudaErrorInsufficientDriver)
		return "there is no NVIDIA driver, or it is older than the CUDA Toolkit of this "
		       "build";
	return cudaGetErrorString(code);
}

static int count_devices(int *count)
{
	return cudaGetDeviceCount(count);
}

static int describe(int ordinal, struct gpu_device *device)
{
	struct cudaDeviceProp properties;
	int mode;
	int code = cudaGetDeviceProperties(&properties, ordinal);

	if (!code)
		code = cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, ordinal);
	if (code)
		return code;
	*device = (struct gpu_device){.ordinal = ordinal,
	                              .architecture = properties.major * 10 + properties.minor,
	                              .memory = properties.totalGlobalMem,
	                              .integrated = properties.integrated,
	                              .exclusive = mode != cudaComputeModeDefault};
	snprintf(device->name, sizeof(device->name), "%s", properties.name);
	memcpy(&device->id, &properties.uuid, sizeof(device->id));
	return 0;
}

static int current(int *ordinal)
{
	return cudaGetDevice(ordinal);
}

static int select_device(int ordinal)
{
	return cudaSetDevice(ordinal);
}

static int free_memory(size_t *size)
{
	size_t total;

	return cudaMemGetInfo(size, &total);
}

static int allocate(void **memory, size_t size)
{
	return cudaMalloc(memory, size);
}

static int release(void *memory)
{
	return cudaFree(memory);
}

static int allocate_host(void **memory, size_t size)
{
	return cudaHostAlloc(memory, size, cudaHostAllocMapped | cudaHostAllocPortable);
}

static int release_host(void *memory)
{
	return cudaFreeHost(memory);
}

static int pin(void *memory, size_t size)
{
	return cudaHostRegister(memory, size, cudaHostRegisterPortable);
}

static int unpin(void *memory)
{
	return cudaHostUnregister(memory);
}

static int check_address(const void *address)
{
	struct cudaPointerAttributes attributes;
	int ordinal;
	int code = cudaGetDevice(&ordinal);

	if (!code)
		code = cudaPointerGetAttributes(&attributes, address);
	if (code)
		return code;
	if (attributes.type == cudaMemoryTypeUnregistered || attributes.devicePointer != address ||
	    (attributes.type == cudaMemoryTypeDevice && attributes.device != ordinal))
		return cudaErrorInvalidValue;
	return 0;
}

static int export_memory(void *memory, struct gpu_handle *handle)
{
	cudaIpcMemHandle_t exported = {{0}};
	int code = cudaIpcGetMemHandle(&exported, memory);

	memcpy(handle, &exported, sizeof(exported));
	return code;
}

/* Only the driver's own API tells how large an allocation is. */
static int measure(void *memory, size_t *size)
{
	CUresult (*address_range)(CUdeviceptr *, size_t *, CUdeviceptr) = NULL;
	CUdeviceptr base;
	int code = cudaGetDriverEntryPointByVersion("cuMemGetAddressRange", (void **)&address_range,
	                                            12000, cudaEnableDefault, NULL);

	if (code)
		return code;
	if (!address_range || address_range(&base, size, (CUdeviceptr)memory) != CUDA_SUCCESS ||
	    base != (CUdeviceptr)memory)
		return cudaErrorInvalidValue;
	return 0;
}

static int import_memory(const struct gpu_handle *handle, void **memory, size_t *size)
{
	cudaIpcMemHandle_t exported;

	memcpy(&exported, handle, sizeof(exported));
	int code = cudaIpcOpenMemHandle(memory, exported, cudaIpcMemLazyEnablePeerAccess);
	if (code)
		return code;
	code = measure(*memory, size);
	if (code)
		cudaIpcCloseMemHandle(*memory);
	return code;
}

static int close_import(void *memory)
{
	return cudaIpcCloseMemHandle(memory);
}

static int create_stream(void **stream)
{
	return cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking);
}

static int destroy_stream(void *stream)
{
	return cudaStreamDestroy(stream);
}

static int copy(void *stream, void *to, const void *from, size_t size)
{
	return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

static int launch(void *stream, const struct crc_tables *tables, const struct gpu_piece *pieces,
                  uint32_t *shares, size_t count)
{
	void *arguments[] = {&tables, &pieces, &shares};

	return cudaLaunchKernel(kernel_address(), (dim3){count, 1, 1}, (dim3){PIECE_LANES, 1, 1},
	                        arguments, 0, stream);
}

static int wait_for(void *stream)
{
	return cudaStreamSynchronize(stream);
}

static int create_event(void **event)
{
	return cudaEventCreateWithFlags((cudaEvent_t *)event, cudaEventDisableTiming);
}

static int destroy_event(void *event)
{
	return cudaEventDestroy(event);
}

static int record(void *event, void *stream)
{
	return cudaEventRecord(event, stream);
}

static int poll_event(void *event, bool *passed)
{
	int code = cudaEventQuery(event);

	*passed = code == cudaSuccess;
	return code == cudaErrorNotReady ? 0 : code;
}

const struct gpu_runtime gpu_runtime = {
	.explain = explain,
	.count_devices = count_devices,
	.describe = describe,
	.current = current,
	.select = select_device,
	.free_memory = free_memory,
	.allocate = allocate,
	.release = release,
	.allocate_host = allocate_host,
	.release_host = release_host,
	.pin = pin,
	.unpin = unpin,
	.check_address = check_address,
	.export_memory = export_memory,
	.import_memory = import_memory,
	.close_import = close_import,
	.create_stream = create_stream,
	.destroy_stream = destroy_stream,
	.copy = copy,
	.launch = launch,
	.wait = wait_for,
	.create_event = create_event,
	.destroy_event = destroy_event,
	.record = record,
	.poll = poll_event,
};

/*
 * The calls that kvyard makes of the CUDA runtime. A program links one table of them: cuda.c's,
 * absent.c's, or the tests' double. Each returns 0 or a code for explain(), and acts on the calling
 * thread's current device.
 */
#pragma once

#include "gpu/device.h"

struct crc_tables;
struct gpu_piece;

struct gpu_runtime {
	const char *(*explain)(int code);
	/* Nothing below is called unless this one has found a device. */
	int (*count_devices)(int *count);
	int (*describe)(int ordinal, struct gpu_device *device);
	int (*current)(int *ordinal);
	int (*select)(int ordinal);
	int (*free_memory)(size_t *size);

	int (*allocate)(void **memory, size_t size);
	int (*release)(void *memory);
	/* Pinned host memory, which kernels reach at the same address. */
	int (*allocate_host)(void **memory, size_t size);
	int (*release_host)(void *memory);
	int (*pin)(void *memory, size_t size);
	int (*unpin)(void *memory);
	/* Fails unless a kernel may touch the address. */
	int (*check_address)(const void *address);

	int (*export_memory)(void *memory, struct gpu_handle *handle);
	/* size is what the driver knows of the allocation, not what its owner claims. */
	int (*import_memory)(const struct gpu_handle *handle, void **memory, size_t *size);
	int (*close_import)(void *memory);

	int (*create_stream)(void **stream);
	int (*destroy_stream)(void *stream);
	int (*copy)(void *stream, void *to, const void *from, size_t size);
	int (*launch)(void *stream, const struct crc_tables *tables, const struct gpu_piece *pieces,
	              uint32_t *shares, size_t count);
	int (*wait)(void *stream);

	int (*create_event)(void **event);
	int (*destroy_event)(void *event);
	int (*record)(void *event, void *stream);
	int (*poll)(void *event, bool *passed);
};

extern const struct gpu_runtime gpu_runtime;

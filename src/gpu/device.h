/* The GPUs of this host. Nothing in this directory aborts, because libkvyard uses it. */
#pragma once

#include "base/error.h"

#define GPU_MAX_DEVICES 64
#define GPU_MIN_ARCHITECTURE 80 /* that the kernel is built for */

/* Names a GPU in every process, whatever CUDA_VISIBLE_DEVICES says. */
struct gpu_id {
	uint8_t bytes[16];
};

/* Lets another process map an allocation. */
struct gpu_handle {
	uint8_t bytes[64];
};

struct gpu_device {
	int ordinal;
	struct gpu_id id;
	char name[256];
	int architecture; /* 90 for sm_90 */
	uint64_t memory;
	bool integrated; /* its memory is the host's RAM, as on a Jetson */
	bool exclusive;  /* its compute mode allows one process, or none */
};

/*
 * Makes CUDA number the GPUs as nvidia-smi and NVML do, here and in child processes, unless
 * CUDA_DEVICE_ORDER is set. CUDA's own order is fastest first, but vLLM looks an ordinal up in
 * NVML. For a program's main(), before any thread or CUDA call.
 */
void gpu_number_by_bus(void);
/* Returns how many were found. With none, error says why. It creates no CUDA context. */
size_t gpu_discover(struct gpu_device devices[GPU_MAX_DEVICES], struct error *error);
/* The calling thread's device. False where there is no GPU to use. */
bool gpu_current(int *ordinal);
bool gpu_select(int ordinal);
/* Whether a kernel on that device may touch both ends of this memory. */
bool gpu_reaches(const void *memory, size_t size);

/* Pins host memory for every GPU, so that copies run at the speed of the bus. */
bool gpu_pin(int ordinal, void *memory, size_t size, struct error *error);
void gpu_unpin(int ordinal, void *memory);

/* Measures the memory that no program uses, unless the admin has declared what models may have. */
#pragma once

#include "base/clock.h"
#include "gpu/meter.h"
#include "gpu/pool.h"
#include "worker/engines/resources.h"

struct free_memory {
	const struct resources *resources;
	bool measures_host;
	struct gpu_meter *meter; /* or NULL */
	struct gpu_budget vram_budget;
	Kvy__FreeMemory message;
	uint64_t gpus[GPU_MAX_DEVICES];
};

/* library is GPU_METER_LIBRARY outside tests. */
void free_memory_init(struct free_memory *memory, const struct resources *resources,
                      const struct settings *settings, const char *library);
void free_memory_finish(struct free_memory *memory); /* safe on a zeroed one */
/* The VRAM tier gives way to an engine, so its bytes count as free. NULL if nothing is measured. */
Kvy__FreeMemory *free_memory_measure(struct free_memory *memory, uint64_t vram_tier_bytes);

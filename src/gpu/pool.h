/*
 * A budgeted share of one GPU's memory, handed out as runs of pages so that none is ever wasted.
 * It is thread-safe. Only growing, trimming and destroying call CUDA, and may wait for it.
 */
#pragma once

#include "gpu/device.h"

#include <sys/uio.h>

#define GPU_PAGE (64 * KIB)
#define GPU_SLAB (64 * MIB)
#define GPU_HEADROOM (512 * MIB) /* the pool never grows into a GPU's last free memory */

/* At most one of the two is not 0. */
struct gpu_budget {
	uint64_t bytes;
	double percent;
};

struct gpu_block {
	size_t footprint;
	size_t count;
	struct iovec runs[];
};

/* "12GiB", "20%" or "0". */
bool gpu_budget_parse(const char *text, struct gpu_budget *budget, struct error *error);
/* Why the device can have no pool, or NULL. */
const char *gpu_pool_obstacle(const struct gpu_device *device);
/* In whole pages. 0 where there is an obstacle. */
uint64_t gpu_budget_on(const struct gpu_budget *budget, const struct gpu_device *device);

static inline size_t gpu_footprint(size_t size)
{
	return (size + GPU_PAGE - 1) / GPU_PAGE * GPU_PAGE;
}

/*
 * The most that a pool may have of a GPU's memory, when engines have claimed some. It leaves the
 * headroom twice, since the worker's own CUDA context is not counted anywhere else.
 */
uint64_t gpu_unclaimed(uint64_t memory, uint64_t claimed);

/* It starts with no memory. */
struct gpu_pool *gpu_pool_create(int ordinal, uint64_t budget);
/* Every block must have been given back. Safe on NULL. */
void gpu_pool_destroy(struct gpu_pool *pool);

/* NULL when too few pages are free. size is not 0. */
struct gpu_block *gpu_pool_take(struct gpu_pool *pool, size_t size);
void gpu_pool_give(struct gpu_pool *pool, struct gpu_block *block);

/* Bounds its growth from now on, whatever the driver reports as free. It calls no CUDA. */
void gpu_pool_limit(struct gpu_pool *pool, uint64_t limit);
/*
 * Adds a slab. False at the budget or the limit, and for a while after the GPU has had no room for
 * one.
 */
bool gpu_pool_grow(struct gpu_pool *pool);
/* Returns the slabs that hold no block to the driver. */
void gpu_pool_trim(struct gpu_pool *pool);
/* The bytes that it has from the driver. */
uint64_t gpu_pool_size(struct gpu_pool *pool);

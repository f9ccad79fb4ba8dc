#include "gpu/pool.h"
#include "base/units.h"
#include "gpu/runtime.h"

#include <pthread.h>
#include <string.h>
#include <sys/param.h>

#define SLAB_PAGES (GPU_SLAB / GPU_PAGE)
#define RETRY_TIME SECOND

struct gpu_slab {
	uint8_t *base; /* NULL while the driver has it */
	size_t free_pages;
	bool taken[SLAB_PAGES];
};

struct gpu_pool {
	int ordinal;
	uint64_t budget;
	pthread_mutex_t
		resizing; /* held across CUDA calls; a slab's base changes under both locks */
	kvy_time retry_at;
	pthread_mutex_t lock;
	size_t free_pages;
	_Atomic uint64_t size, limit;
	size_t slab_count;
	struct gpu_slab slabs[];
};

bool gpu_budget_parse(const char *text, struct gpu_budget *budget, struct error *error)
{
	size_t digits = strspn(text, "0123456789.");
	char *end;

	*budget = (struct gpu_budget){0};
	if (strcmp(text + digits + strspn(text + digits, " "), "%") == 0) {
		budget->percent = strtod(text, &end);
		if (digits && end == text + digits && budget->percent <= 100)
			return true;
	} else if (parse_size(text, &budget->bytes)) {
		return !budget->bytes || budget->bytes >= MIB ||
		       fail(error, "'%.40s' is under 1 MiB; give it a unit, as in 12GiB or 20%%",
		            text);
	}
	return fail(error, "'%.40s' is neither a size like 12GiB nor a share up to 100%% like 20%%",
	            text);
}

const char *gpu_pool_obstacle(const struct gpu_device *device)
{
	if (device->integrated)
		return "its memory is the host's, which --ram-budget covers";
	if (device->architecture < GPU_MIN_ARCHITECTURE)
		return "it is older than sm_80";
	if (device->exclusive)
		return "its compute mode is not DEFAULT, so the worker would keep engines off it";
	return NULL;
}

uint64_t gpu_budget_on(const struct gpu_budget *budget, const struct gpu_device *device)
{
	uint64_t share = (uint64_t)((double)device->memory * budget->percent / 100);

	if (gpu_pool_obstacle(device))
		return 0;
	return MIN(budget->bytes + share, device->memory) / GPU_PAGE * GPU_PAGE;
}

uint64_t gpu_unclaimed(uint64_t memory, uint64_t claimed)
{
	uint64_t left = memory - MIN(memory, claimed);

	return claimed ? left - MIN(left, 2 * GPU_HEADROOM) : left;
}

struct gpu_pool *gpu_pool_create(int ordinal, uint64_t budget)
{
	size_t count = (budget + GPU_SLAB - 1) / GPU_SLAB;
	struct gpu_pool *pool = calloc(1, sizeof(*pool) + count * sizeof(*pool->slabs));

	if (!pool)
		return NULL;
	pool->ordinal = ordinal;
	pool->limit = pool->budget = budget;
	pool->slab_count = count;
	pthread_mutex_init(&pool->resizing, NULL);
	pthread_mutex_init(&pool->lock, NULL);
	return pool;
}

void gpu_pool_destroy(struct gpu_pool *pool)
{
	if (!pool)
		return;
	gpu_pool_trim(pool);
	pthread_mutex_destroy(&pool->resizing);
	pthread_mutex_destroy(&pool->lock);
	free(pool);
}

/* The last slab is what is left of the budget. */
static size_t pages_of(const struct gpu_pool *pool, const struct gpu_slab *slab)
{
	return MIN(GPU_SLAB, pool->budget - (slab - pool->slabs) * GPU_SLAB) / GPU_PAGE;
}

/* A run never crosses slabs, even two that lie side by side: one copy cannot span allocations. */
static void take_from(struct gpu_slab *slab, struct gpu_block *block, size_t footprint)
{
	bool adjoins = false;

	for (size_t page = 0; slab->free_pages && block->footprint < footprint; page++) {
		if (slab->taken[page]) {
			adjoins = false;
			continue;
		}
		if (!adjoins)
			block->runs[block->count++] =
				(struct iovec){slab->base + page * GPU_PAGE, 0};
		block->runs[block->count - 1].iov_len += GPU_PAGE;
		block->footprint += GPU_PAGE;
		slab->taken[page] = adjoins = true;
		slab->free_pages--;
	}
}

struct gpu_block *gpu_pool_take(struct gpu_pool *pool, size_t size)
{
	size_t pages = gpu_footprint(size) / GPU_PAGE;
	struct gpu_block *block = malloc(sizeof(*block) + pages * sizeof(*block->runs));

	if (!block)
		return NULL;
	block->footprint = block->count = 0;
	pthread_mutex_lock(&pool->lock);
	if (pool->free_pages >= pages) {
		pool->free_pages -= pages;
		for (struct gpu_slab *slab = pool->slabs; block->footprint < size; slab++)
			take_from(slab, block, pages * GPU_PAGE);
	}
	pthread_mutex_unlock(&pool->lock);
	if (block->count)
		return block;
	free(block);
	return NULL;
}

static void give_run(struct gpu_pool *pool, const struct iovec *run)
{
	const uintptr_t start = (uintptr_t)run->iov_base;
	struct gpu_slab *slab = pool->slabs;
	size_t pages = run->iov_len / GPU_PAGE;

	while (!slab->base || start - (uintptr_t)slab->base >= pages_of(pool, slab) * GPU_PAGE)
		slab++;
	memset(&slab->taken[(start - (uintptr_t)slab->base) / GPU_PAGE], false, pages);
	slab->free_pages += pages;
	pool->free_pages += pages;
}

void gpu_pool_give(struct gpu_pool *pool, struct gpu_block *block)
{
	pthread_mutex_lock(&pool->lock);
	for (size_t i = 0; i < block->count; i++)
		give_run(pool, &block->runs[i]);
	pthread_mutex_unlock(&pool->lock);
	free(block);
}

static bool fill_slab(struct gpu_pool *pool, struct gpu_slab *slab)
{
	size_t pages = pages_of(pool, slab);
	size_t available;
	void *base;

	if (gpu_runtime.select(pool->ordinal) || gpu_runtime.free_memory(&available) ||
	    available < pages * GPU_PAGE + GPU_HEADROOM ||
	    gpu_runtime.allocate(&base, pages * GPU_PAGE)) {
		pool->retry_at = clock_now() + RETRY_TIME;
		return false;
	}
	pthread_mutex_lock(&pool->lock);
	slab->base = base;
	slab->free_pages = pages;
	pool->free_pages += pages;
	pool->size += pages * GPU_PAGE;
	pthread_mutex_unlock(&pool->lock);
	return true;
}

void gpu_pool_limit(struct gpu_pool *pool, uint64_t limit)
{
	pool->limit = limit;
}

bool gpu_pool_grow(struct gpu_pool *pool)
{
	struct gpu_slab *slab = pool->slabs;

	pthread_mutex_lock(&pool->resizing);
	bool possible = pool->size < pool->budget && clock_now() >= pool->retry_at;
	while (possible && slab->base)
		slab++;
	bool grown = possible && pool->size + pages_of(pool, slab) * GPU_PAGE <= pool->limit &&
	             fill_slab(pool, slab);
	pthread_mutex_unlock(&pool->resizing);
	return grown;
}

/* Returns the memory of a slab that holds no block, and otherwise NULL. */
static void *retire(struct gpu_pool *pool, struct gpu_slab *slab)
{
	void *base = NULL;

	pthread_mutex_lock(&pool->lock);
	if (slab->free_pages == pages_of(pool, slab)) {
		base = slab->base;
		pool->free_pages -= slab->free_pages;
		slab->base = NULL;
		slab->free_pages = 0;
	}
	pthread_mutex_unlock(&pool->lock);
	return base;
}

void gpu_pool_trim(struct gpu_pool *pool)
{
	pthread_mutex_lock(&pool->resizing);
	for (size_t i = 0; i < pool->slab_count; i++) {
		void *base = retire(pool, &pool->slabs[i]);

		if (!base)
			continue;
		gpu_runtime.select(pool->ordinal);
		gpu_runtime.release(base);
		/* Only now, because a model may be waiting for the size to be 0. */
		pool->size -= pages_of(pool, &pool->slabs[i]) * GPU_PAGE;
	}
	pthread_mutex_unlock(&pool->resizing);
}

uint64_t gpu_pool_size(struct gpu_pool *pool)
{
	return pool->size;
}

/* The GPUs of the VRAM tier: taken at the start, released to models, and given back at the end. */
#include "store/vram/vram_device.h"
#include "base/log.h"
#include "base/table.h"
#include "base/units.h"
#include "store/vram/vram.h"

#include <sys/param.h>

/* A model waits this long at most for blocks to be demoted. Those that are left are lost. */
#define DEMOTION_TIMEOUT (2 * SECOND)

static void add_device(struct vram *vram, const struct gpu_device *gpu, uint64_t budget)
{
	struct gpu_pool *pool = budget ? gpu_pool_create(gpu->ordinal, budget) : NULL;

	if (!pool) {
		log_warn("no VRAM tier on GPU %d (%s): %s", gpu->ordinal, gpu->name,
		         gpu_pool_obstacle(gpu) ?: "the budget is too small");
		return;
	}
	struct vram_device *device = &vram->devices[vram->device_count++];
	*device = (struct vram_device){gpu->id, gpu->ordinal, gpu->memory,
	                               budget,  budget,       .pool = pool};
	pthread_mutex_init(&device->downloading, NULL);
	log_info("VRAM tier of %s on GPU %d (%s)", format_size(budget).text, gpu->ordinal,
	         gpu->name);
}

struct vram *vram_create(struct store *store, const struct gpu_budget *budget, struct iovec ram)
{
	struct gpu_device gpus[GPU_MAX_DEVICES];
	struct error error;

	if (!budget->bytes && budget->percent == 0)
		return NULL;
	struct vram *vram = xcalloc(1, sizeof(*vram));
	size_t count = gpu_discover(gpus, &error);
	vram->store = store;
	pthread_mutex_init(&vram->lock, NULL);
	if (!count)
		log_warn("no VRAM tier: %s", error.message);
	for (size_t i = 0; i < count; i++) {
		if (budget->bytes > gpus[i].memory)
			log_warn("--vram-budget (KVYARD_VRAM_BUDGET) is %s, but GPU %d has %s",
			         format_size(budget->bytes).text, gpus[i].ordinal,
			         format_size(gpus[i].memory).text);
		add_device(vram, &gpus[i], gpu_budget_on(budget, &gpus[i]));
	}
	if (!vram->device_count) {
		vram_destroy(vram);
		return NULL;
	}
	if (gpu_pin(vram->devices->ordinal, ram.iov_base, ram.iov_len, &error))
		vram->pinned = ram.iov_base;
	else
		log_warn("%s; copies between RAM and GPUs will be slower", error.message);
	return vram;
}

void vram_destroy(struct vram *vram)
{
	if (!vram)
		return;
	DEVICES_EACH(device, vram)
	{
		struct vram_mirror *mirror, *next;

		TABLE_DRAIN (device->mirrors, mirror, next) {
			mirror_evict(vram, mirror);
			free(mirror);
		}
		gpu_stream_destroy(device->stream);
		gpu_pool_destroy(device->pool);
		pthread_mutex_destroy(&device->downloading);
	}
	if (vram->pinned)
		gpu_unpin(vram->devices->ordinal, vram->pinned);
	pthread_mutex_destroy(&vram->lock);
	free(vram);
}

void vram_add_usage(struct vram *vram, struct store_usage *usage)
{
	pthread_mutex_lock(&vram->lock);
	usage->vram_bytes = vram->bytes;
	usage->vram_hits = vram->hits;
	pthread_mutex_unlock(&vram->lock);
	DEVICES_EACH(device, vram)
	{
		usage->vram_reserved += gpu_pool_size(device->pool);
		usage->vram_budget += device->budget;
	}
}

bool store_has_vram(const struct store *store)
{
	return store->vram != NULL;
}

int store_find_gpu(const struct store *store, const struct gpu_id *id)
{
	DEVICES_EACH(device, store->vram)
	if (memcmp(&device->id, id, sizeof(*id)) == 0)
		return device->ordinal;
	return STORE_NO_GPU;
}

static void set_limit(struct vram_device *device, uint64_t claimed)
{
	uint64_t limit = MIN(device->budget, gpu_unclaimed(device->memory, claimed));

	if (limit != device->limit && claimed != STORE_WHOLE_GPU)
		log_info("the VRAM tier may use %s of GPU %d, where engines have claimed %s",
		         format_size(limit).text, device->ordinal, format_size(claimed).text);
	device->limit = limit;
	gpu_pool_limit(device->pool, limit);
}

bool store_claim_vram(struct store *store, const uint64_t claims[GPU_MAX_DEVICES])
{
	bool must_vacate = false;

	pthread_mutex_lock(&store->vram->lock);
	DEVICES_EACH(device, store->vram)
	{
		set_limit(device, device->ordinal < GPU_MAX_DEVICES ? claims[device->ordinal] : 0);
		/* Blocks lie across slabs, so a pool shrinks only by starting again. */
		bool released = !device->limit || gpu_pool_size(device->pool) > device->limit;

		must_vacate |= released && !device->released;
		device->released = released;
	}
	pthread_mutex_unlock(&store->vram->lock);
	return must_vacate;
}

static int hottest_first(const void *a, const void *b)
{
	uint64_t left = ((const struct demotion *)a)->used_at;
	uint64_t right = ((const struct demotion *)b)->used_at;

	return (left < right) - (left > right);
}

/* More than RAM holds would only displace those that came first. */
static void vacate(struct vram *vram, struct vram_device *device, kvy_time deadline, uint64_t *room)
{
	size_t count = 0;

	pthread_mutex_lock(&vram->lock);
	struct demotion *demotions = xcalloc(HASH_COUNT(device->mirrors) + 1, sizeof(*demotions));
	for (struct vram_mirror *mirror = device->mirrors; mirror; mirror = mirror->hh.next)
		if (mirror->valid)
			demotions[count++] = demotion_begin(vram, mirror);
	pthread_mutex_unlock(&vram->lock);
	qsort(demotions, count, sizeof(*demotions), hottest_first);
	for (size_t i = 0; i < count; i++) {
		bool fits = demotions[i].size <= *room && clock_now() < deadline;

		if (demotion_finish(vram, &demotions[i], fits))
			*room -= demotions[i].size;
	}
	free(demotions);
	gpu_pool_trim(device->pool);
}

void store_vacate_vram(struct store *store)
{
	kvy_time deadline = clock_now() + DEMOTION_TIMEOUT;
	uint64_t room = store->budget[LEVEL_RAM];

	DEVICES_EACH(device, store->vram)
	if (device->released)
		vacate(store->vram, device, deadline, &room);
}

bool store_vram_is_vacant(struct store *store)
{
	DEVICES_EACH(device, store->vram)
	if (device->released && gpu_pool_size(device->pool))
		return false;
	return true;
}

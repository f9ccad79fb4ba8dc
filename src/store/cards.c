/* The GPUs of the VRAM tier: taken at the start, lent to models, and given back at the end. */
#include "store/cards.h"
#include "base/log.h"
#include "base/units.h"
#include "store/vram.h"

/* A model waits this long at most for blocks to be demoted. Those that are left are lost. */
#define DEMOTION_PATIENCE (2 * SECOND)

static void add_card(struct vram *vram, const struct gpu_device *device, uint64_t budget)
{
	struct gpu_pool *pool = budget ? gpu_pool_create(device->ordinal, budget) : NULL;

	if (!pool) {
		log_warn("no VRAM tier on GPU %d (%s): %s", device->ordinal, device->name,
		         gpu_pool_obstacle(device) ?: "the budget is too small");
		return;
	}
	struct card *card = &vram->cards[vram->card_count++];
	*card = (struct card){device->id, device->ordinal, budget, .pool = pool};
	pthread_mutex_init(&card->downloading, NULL);
	log_info("VRAM tier of %s on GPU %d (%s)", format_size(budget).text, device->ordinal,
	         device->name);
}

struct vram *vram_create(struct store *store, const struct gpu_budget *budget, struct iovec ram)
{
	struct gpu_device devices[GPU_MAX_DEVICES];
	struct error error;

	if (!budget->bytes && budget->percent == 0)
		return NULL;
	struct vram *vram = xcalloc(1, sizeof(*vram));
	size_t count = gpu_discover(devices, &error);
	vram->store = store;
	pthread_mutex_init(&vram->lock, NULL);
	if (!count)
		log_warn("no VRAM tier: %s", error.message);
	for (size_t i = 0; i < count; i++)
		add_card(vram, &devices[i], gpu_budget_on(budget, &devices[i]));
	if (!vram->card_count) {
		vram_destroy(vram);
		return NULL;
	}
	if (gpu_pin(vram->cards->ordinal, ram.iov_base, ram.iov_len, &error))
		vram->pinned = ram.iov_base;
	else
		log_warn("%s; copies between RAM and GPUs will be slower", error.message);
	return vram;
}

void vram_destroy(struct vram *vram)
{
	if (!vram)
		return;
	CARDS_EACH (card, vram) {
		struct mirror *mirror = card->mirrors;

		HASH_CLEAR(hh, card->mirrors);
		for (struct mirror *next; mirror; mirror = next) {
			next = mirror->hh.next;
			mirror_evict(vram, mirror);
			free(mirror);
		}
		gpu_stream_destroy(card->stream);
		gpu_pool_destroy(card->pool);
		pthread_mutex_destroy(&card->downloading);
	}
	if (vram->pinned)
		gpu_unpin(vram->cards->ordinal, vram->pinned);
	pthread_mutex_destroy(&vram->lock);
	free(vram);
}

void vram_add_usage(struct vram *vram, struct store_usage *usage)
{
	pthread_mutex_lock(&vram->lock);
	usage->vram_bytes = vram->bytes;
	usage->vram_hits = vram->hits;
	pthread_mutex_unlock(&vram->lock);
	CARDS_EACH (card, vram) {
		usage->vram_reserved += gpu_pool_size(card->pool);
		usage->vram_budget += card->budget;
	}
}

bool store_has_vram(const struct store *store)
{
	return store->vram != NULL;
}

int store_find_gpu(const struct store *store, const struct gpu_id *id)
{
	CARDS_EACH (card, store->vram)
		if (memcmp(&card->id, id, sizeof(*id)) == 0)
			return card->ordinal;
	return STORE_NO_GPU;
}

void store_release_vram(struct store *store, uint64_t devices)
{
	pthread_mutex_lock(&store->vram->lock);
	CARDS_EACH (card, store->vram)
		card->lent = card->ordinal < GPU_MAX_DEVICES && devices >> card->ordinal & 1;
	pthread_mutex_unlock(&store->vram->lock);
}

static int hottest_first(const void *a, const void *b)
{
	uint64_t left = ((const struct refugee *)a)->used_at;
	uint64_t right = ((const struct refugee *)b)->used_at;

	return (left < right) - (left > right);
}

/* More than RAM holds would only displace those that came first. */
static void vacate(struct vram *vram, struct card *card, kvy_time deadline, uint64_t *room)
{
	size_t count = 0;

	pthread_mutex_lock(&vram->lock);
	struct refugee *refugees = xcalloc(HASH_COUNT(card->mirrors) + 1, sizeof(*refugees));
	for (struct mirror *mirror = card->mirrors; mirror; mirror = mirror->hh.next)
		if (mirror->valid)
			refugees[count++] = mirror_turn_out(vram, mirror);
	pthread_mutex_unlock(&vram->lock);
	qsort(refugees, count, sizeof(*refugees), hottest_first);
	for (size_t i = 0; i < count; i++) {
		bool fits = refugees[i].size <= *room && clock_now() < deadline;

		if (refugee_resettle(vram, &refugees[i], fits))
			*room -= refugees[i].size;
	}
	free(refugees);
	gpu_pool_trim(card->pool);
}

void store_vacate_vram(struct store *store)
{
	kvy_time deadline = clock_now() + DEMOTION_PATIENCE;
	uint64_t room = store->budget[LEVEL_RAM];

	CARDS_EACH (card, store->vram)
		if (card->lent)
			vacate(store->vram, card, deadline, &room);
}

bool store_vram_is_vacant(struct store *store)
{
	CARDS_EACH (card, store->vram)
		if (card->lent && gpu_pool_size(card->pool))
			return false;
	return true;
}

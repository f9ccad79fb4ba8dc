/* The disk tier gives way to other files on its file system. */
#include "base/log.h"
#include "base/units.h"
#include "store/internal.h"

#include <sys/param.h>

/* Bounds the queue of files that are yet to be removed. */
#define STEP_BYTES (64 * MIB)

bool store_shares_disk(const struct store *store, const char *path)
{
	return store->disk && blockdir_is_beside(store->disk, path);
}

void store_reserve_disk(struct store *store, int64_t change)
{
	uint64_t before = atomic_fetch_add(&store->reserved_disk, (uint64_t)change);

	assert(change >= 0 || before >= (uint64_t)-change);
}

bool store_reclaim_disk(struct store *store)
{
	struct disk_reclaim request = {0};

	assert(no_shard_is_locked());
	sem_init(&request.done, 0, 0);
	DISK_WRITER_PUSH(store, &store->reclaims, &request, next);
	while (sem_wait(&request.done) != 0)
		continue;
	sem_destroy(&request.done);
	return request.met;
}

static uint64_t less(uint64_t bytes, uint64_t taken)
{
	return bytes > taken ? bytes - taken : 0;
}

static void evict_down_to(struct store *store, uint64_t size, bool spare_durable)
{
	struct room_demand demand = {.level = LEVEL_DISK, .spare_durable = spare_durable};

	while (disk_writer_catch_up(store) && store->used[LEVEL_DISK] > size) {
		demand.budget = MAX(size, less(store->used[LEVEL_DISK], STEP_BYTES));
		if (!evict_for_room(store, &demand))
			return;
	}
}

/*
 * Eviction leaves a file for as long as its block has a child, even one that is only in RAM. These
 * go last, in no order, since a block that is then in no tier strands its children.
 */
static void remove_any_down_to(struct store *store, uint64_t size)
{
	for (uint64_t cursor = 0; cursor != CURSOR_END && store->used[LEVEL_DISK] > size &&
	                          disk_writer_catch_up(store);) {
		struct store_shard *shard = &store->shards[shard_of_generation(cursor)];

		shard_lock(shard);
		struct store_entry *entry = shard_advance(shard, &cursor);
		uint64_t generation = entry && entry->on_disk ? entry->generation : 0;
		shard_unlock(shard);
		entry = generation ? entry_lock_generation(store, generation) : NULL;
		if (!entry)
			continue;
		store->space_evictions[LEVEL_DISK]++;
		entry_leave_disk(store, entry);
		entry_unref_and_unlock(store, entry);
	}
}

/* Measures once, because some file systems are late to count a removed file as free. */
static bool reclaim(struct store *store)
{
	disk_writer_catch_up(store);

	uint64_t used = store->used[LEVEL_DISK];
	uint64_t reserved = store->reserved_disk;
	struct blockdir_space space = blockdir_measure(store->disk);
	uint64_t needed = less(reserved, space.free);
	/* Only cached blocks pay for the margin, and for no more of it than the others take. */
	uint64_t wanted = MIN(reserved, less(reserved + space.margin, space.free));

	if (needed > used)
		return false;
	evict_down_to(store, less(used, wanted), true);
	evict_down_to(store, used - needed, false);
	remove_any_down_to(store, used - needed);

	bool removed = disk_writer_catch_up(store);
	uint64_t left = store->used[LEVEL_DISK];

	if (left < used)
		log_info("evicted %s of blocks from the disk to make room for checkpoints",
		         format_size(used - left).text);
	return !needed || (removed && left <= used - needed);
}

void disk_writer_reclaim(struct store *store)
{
	struct disk_reclaim *request = atomic_exchange(&store->reclaims, NULL);
	bool met = reclaim(store);

	for (struct disk_reclaim *next; request; request = next) {
		next = request->next;
		request->met = met;
		sem_post(&request->done);
	}
}

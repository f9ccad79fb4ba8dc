/* Chains that eviction must leave alone. An entry has one bit for that, and the counts are here. */
#include "base/table.h"
#include "store/internal.h"

#include <sys/param.h>

struct kept_block {
	uint64_t generation;
	size_t keepers;
	UT_hash_handle hh;
};

struct store_keep {
	uint64_t *generations; /* a block that several leaves share is listed for each */
	size_t count, capacity;
	uint64_t losses; /* the store's, when it was last seen whole */
};

static void add_generation(struct store_keep *keep, uint64_t generation)
{
	if (keep->count == keep->capacity) {
		keep->capacity = MAX(2 * keep->capacity, 64);
		keep->generations =
			xreallocarray(keep->generations, keep->capacity, sizeof(generation));
	}
	keep->generations[keep->count++] = generation;
}

/* False at the first block that is not held. */
static bool list_chain(struct store *store, const struct store_owner *owner, struct block_name name,
                       struct store_keep *keep)
{
	for (bool goes_on = true; goes_on;) {
		struct store_shard *shard = shard_for(store, &name.key);
		struct siblings siblings;

		shard_lock(shard);
		const struct store_entry *entry = shard_find(shard, owner, &name, &siblings);
		bool is_held =
			entry && entry->generation && !(entry->parent && entry->parent->stand_in);

		goes_on = is_held && entry->parent;
		if (is_held)
			add_generation(keep, entry->generation);
		if (goes_on)
			name = entry->parent->name;
		shard_unlock(shard);
		if (!is_held)
			return false;
	}
	return true;
}

/* False if the block has gone. */
static bool mark(struct store *store, uint64_t generation, bool kept)
{
	struct store_entry *entry = entry_lock_generation(store, generation);

	if (!entry)
		return false;
	entry_set_kept(store, entry, kept);
	if (kept)
		writeback_offer(store, entry);
	entry_unref_and_unlock(store, entry);
	return true;
}

static bool add_keeper(struct store *store, uint64_t generation)
{
	struct kept_block *block;

	HASH_FIND(hh, store->kept_blocks, &generation, sizeof(generation), block);
	if (!block) {
		block = xcalloc(1, sizeof(*block));
		block->generation = generation;
		HASH_ADD(hh, store->kept_blocks, generation, sizeof(generation), block);
	}
	block->keepers++;
	return mark(store, generation, true);
}

static void remove_keeper(struct store *store, uint64_t generation)
{
	struct kept_block *block;

	HASH_FIND(hh, store->kept_blocks, &generation, sizeof(generation), block);
	assert(block);
	if (--block->keepers > 0)
		return;
	HASH_DEL(store->kept_blocks, block);
	free(block);
	mark(store, generation, false);
}

struct store_keep *store_keep(struct store *store, const struct store_owner *owner,
                              const struct block_name *leaves, size_t count)
{
	struct store_keep *keep = xcalloc(1, sizeof(*keep));
	bool is_whole = true;

	keep->losses = store->kept_losses;
	for (size_t i = 0; is_whole && i < count; i++)
		is_whole = list_chain(store, owner, leaves[i], keep);
	if (!is_whole)
		keep->count = 0;
	lock_before_shards(&store->keep_lock);
	for (size_t i = 0; i < keep->count; i++)
		is_whole &= add_keeper(store, keep->generations[i]);
	pthread_mutex_unlock(&store->keep_lock);
	if (is_whole)
		return keep;
	store_unkeep(store, keep);
	return NULL;
}

static bool holds_generation(struct store *store, uint64_t generation)
{
	struct store_shard *shard = &store->shards[shard_of_generation(generation)];

	shard_lock(shard);
	bool holds = shard_find_generation(shard, generation) != NULL;
	shard_unlock(shard);
	return holds;
}

bool store_keep_is_whole(struct store *store, struct store_keep *keep)
{
	uint64_t losses = store->kept_losses;

	for (size_t i = 0; losses != keep->losses && i < keep->count; i++)
		if (!holds_generation(store, keep->generations[i]))
			return false;
	keep->losses = losses;
	return true;
}

void store_unkeep(struct store *store, struct store_keep *keep)
{
	if (!keep)
		return;
	lock_before_shards(&store->keep_lock);
	for (size_t i = 0; i < keep->count; i++)
		remove_keeper(store, keep->generations[i]);
	pthread_mutex_unlock(&store->keep_lock);
	free(keep->generations);
	free(keep);
}

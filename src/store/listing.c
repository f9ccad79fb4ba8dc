#include "store/listing.h"
#include "store/internal.h"

#include <sys/param.h>

/* Under its shard alone, which keeps its parent. */
static struct block_listing listing_of(const struct store *store, const struct store_entry *entry)
{
	struct block_listing block = {
		.owner = entry->tenant->owner,
		.name = entry->name,
		.has_parent = entry->parent && !entry->parent->stand_in,
		.has_children = entry->children > 0,
		.was_hit = entry->was_hit,
		.is_kept = entry->kept,
		.size = entry->size,
		.age = store->now - entry->used_at,
		.worth = reuse_worth(&entry->tenant->reuse, entry_mark(entry), store->now),
	};

	if (block.has_parent)
		block.parent = entry->parent->name.key;
	return block;
}

bool store_describe(struct store *store, const struct store_owner *owner,
                    const struct block_name *name, struct block_listing *block)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct siblings siblings;

	shard_lock(shard);
	const struct store_entry *entry = shard_find(shard, owner, name, &siblings);
	bool is_served = entry && entry->generation;
	if (is_served)
		*block = listing_of(store, entry);
	shard_unlock(shard);
	return is_served;
}

/* Eviction teaches the models, so in a store that has never been full they know nothing yet. */
static void update_worths(struct store *store)
{
	shard_lock(store->shards);
	struct store_tenant *tenant = store->tenants;
	while (tenant) {
		struct store_tenant *taught = tenant;

		tenant_ref(taught);
		shard_unlock(store->shards);
		if (taught->blocks)
			reuse_learn(&taught->reuse, taught->blocks);
		shard_lock(store->shards);
		tenant = taught->next;
		tenant_unref(taught);
	}
	shard_unlock(store->shards);
}

size_t store_list(struct store *store, unsigned min_hits, uint64_t *cursor,
                  struct block_listing *blocks, size_t capacity)
{
	size_t count = 0;

	if (*cursor == 0)
		update_worths(store);
	while (count < capacity && *cursor != CURSOR_END) {
		struct store_shard *shard = &store->shards[shard_of_generation(*cursor)];

		shard_lock(shard);
		struct store_entry *entry = shard_advance(shard, cursor);
		if (entry && entry->tenant->live && entry->hits >= min_hits) {
			blocks[count++] = listing_of(store, entry);
			if (min_hits)
				entry->hits = 0;
		}
		shard_unlock(shard);
	}
	return count;
}

uint64_t store_capacity(const struct store *store)
{
	return MAX(store->budget[LEVEL_RAM], store->budget[LEVEL_DISK]);
}

uint64_t store_unwritten_bytes(const struct store *store)
{
	return store->writeback.bytes;
}

void store_hurry_writes(struct store *store)
{
	store->writeback.hurried = true;
	sem_post(&store->disk_writer_wake);
}

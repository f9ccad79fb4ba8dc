#include "worker/copies/copy_share.h"
#include "base/table.h"
#include "store/listing.h"
#include "worker/copies/chain_set.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

struct shared_name {
	struct store_owner owner;
	struct block_name name;
};

struct shared_block {
	struct shared_name id;
	uint64_t cost;
	kvy_time since;
	struct shared_list *list;
	struct shared_block *prev, *next;
	UT_hash_handle hh;
};

/* The oldest first, and so a block before its parent. */
struct shared_list {
	struct shared_block *blocks;
	uint64_t cost;
	size_t count;
};

struct copy_share {
	struct store *store;
	uint64_t limit;
	struct shared_block *table;
	struct shared_list tenured, expired;
};

uint64_t copy_share_bytes(const struct store *store, uint64_t percent)
{
	return store_capacity(store) / 100 * percent;
}

static void enlist(struct shared_list *list, struct shared_block *block)
{
	block->list = list;
	DL_APPEND(list->blocks, block);
	list->cost += block->cost;
	list->count++;
}

static void unlist(struct shared_list *list, struct shared_block *block)
{
	assert(block->list == list && (block->next || list->blocks->prev == block));
	DL_DELETE(list->blocks, block);
	list->cost -= block->cost;
	list->count--;
}

static void forget(struct copy_share *share, struct shared_list *list, struct shared_block *block)
{
	assert(share->table);
	unlist(list, block);
	HASH_DEL(share->table, block);
	free(block);
}

static struct shared_name name_at(const Kvy__ChainSet *chains, size_t index)
{
	return (struct shared_name){chain_set_owner(chains), chain_set_name(chains, index)};
}

static struct shared_block *find(const struct copy_share *share, const struct shared_name *id)
{
	struct shared_block *block;

	HASH_FIND(hh, share->table, id, sizeof(*id), block);
	return block;
}

static bool is_held(const struct copy_share *share, const struct shared_name *id)
{
	return store_peek(share->store, &id->owner, &id->name) != TIER_NONE;
}

uint64_t copy_share_used(const struct copy_share *share)
{
	return share->tenured.cost + share->expired.cost;
}

uint64_t copy_share_room(struct copy_share *share, kvy_time now)
{
	for (struct shared_block *oldest;
	     (oldest = share->tenured.blocks) && now - oldest->since >= COPY_SHARE_TENURE;) {
		unlist(&share->tenured, oldest);
		enlist(&share->expired, oldest);
	}
	return share->tenured.count < COPY_SHARE_MAX_BLOCKS ? share->limit - share->tenured.cost
	                                                    : 0;
}

static bool has_free_room(struct store *store, uint64_t cost)
{
	const struct store_usage usage = store_usage(store);

	return MAX(usage.ram_bytes, usage.disk_bytes) + cost <= store_capacity(store);
}

/* It may be the last copy by now, so it is removed only if some block has to be. */
static void displace_oldest(struct copy_share *share, bool needs_room)
{
	struct shared_block *oldest = share->expired.blocks;
	const struct shared_name *id = &oldest->id;
	struct block_listing block;

	if (needs_room && store_describe(share->store, &id->owner, &id->name, &block) &&
	    !block.was_hit && !block.has_children && !block.is_kept)
		store_invalidate(share->store, &id->owner, &id->name, 0);
	forget(share, &share->expired, oldest);
}

bool copy_share_admit(struct copy_share *share, const Kvy__ChainSet *chains, kvy_time now)
{
	uint64_t room = copy_share_room(share, now), cost = 0;
	bool *counts = xcalloc(chains_count(chains), sizeof(*counts));

	for (size_t i = 0; i < chains_count(chains); i++) {
		const struct shared_name id = name_at(chains, i);
		const struct shared_block *block = find(share, &id);

		counts[i] = block || !is_held(share, &id);
		if (block && block->list == &share->expired)
			cost += block->cost;
		else if (!block && counts[i])
			cost += chains_cost(chains->sizes[i]);
	}
	for (size_t i = chains_count(chains); cost <= room && i-- > 0;) {
		const struct shared_name id = name_at(chains, i);
		struct shared_block *block = find(share, &id);

		if (!counts[i])
			continue;
		if (block) {
			unlist(block->list, block);
		} else {
			block = xmalloc(sizeof(*block));
			*block = (struct shared_block){id, .cost = chains_cost(chains->sizes[i])};
			HASH_ADD(hh, share->table, id, sizeof(id), block);
		}
		block->since = now;
		enlist(&share->tenured, block);
	}
	bool needs_room = !has_free_room(share->store, cost);

	while (share->expired.blocks && (copy_share_used(share) > share->limit ||
	                                 HASH_COUNT(share->table) > COPY_SHARE_MAX_BLOCKS))
		displace_oldest(share, needs_room);
	free(counts);
	return cost <= room;
}

void copy_share_settle(struct copy_share *share, const Kvy__ChainSet *chains)
{
	for (size_t i = 0; i < chains_count(chains); i++) {
		const struct shared_name id = name_at(chains, i);
		struct shared_block *block = find(share, &id);

		if (block && !is_held(share, &id))
			forget(share, block->list, block);
	}
}

struct copy_share *copy_share_create(struct store *store, uint64_t percent)
{
	struct copy_share *share = xmalloc(sizeof(*share));

	*share = (struct copy_share){.store = store, .limit = copy_share_bytes(store, percent)};
	return share;
}

void copy_share_destroy(struct copy_share *share)
{
	struct shared_block *block, *next;

	if (!share)
		return;
	TABLE_DRAIN (share->table, block, next)
		free(block);
	free(share);
}

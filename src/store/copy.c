/* A payload's memory, and what it counts against. */
#include "store/internal.h"

bool copy_is_possible(const struct store *store, const struct store_tenant *tenant, size_t size)
{
	return arena_footprint(size) <= store->budget[LEVEL_RAM] && tenant_may_claim(tenant, size);
}

static bool claim_room(struct store *store, struct store_tenant *tenant, uint64_t bytes)
{
	struct room_demand demand = {tenant, LEVEL_RAM, bytes, .budget = store->budget[LEVEL_RAM]};
	uint64_t claimed = atomic_fetch_add(&tenant->claimed, bytes);

	if (tenant_may_add_claim(tenant, claimed, bytes) && evict_for_room(store, &demand))
		return true;
	tenant->claimed -= bytes;
	return false;
}

struct ram_copy *copy_create(struct store *store, struct store_tenant *tenant, size_t size)
{
	assert(no_shard_is_locked());
	if (!claim_room(store, tenant, arena_footprint(size)))
		return NULL;
	tenant->level_bytes[LEVEL_RAM] += arena_footprint(size);

	size_t count;
	struct iovec *runs = arena_take(store->arena, size, &count);
	struct ram_copy *copy = xmalloc(sizeof(*copy) + count * sizeof(*runs));

	atomic_init(&copy->references, 1);
	atomic_init(&copy->claims, 1);
	memcpy(copy->runs, runs, count * sizeof(*runs));
	free(runs);
	return copy;
}

/* The pages go back before the budget does, so whoever gets the budget finds pages. */
static void destroy(struct store *store, struct store_entry *entry, struct ram_copy *copy,
                    size_t size)
{
	size_t footprint = arena_footprint(size);

	arena_give(store->arena, copy->runs, size ? copy_span(copy, size).count : 1);
	free(copy);
	store->used[LEVEL_RAM] -= footprint;
	entry->tenant->level_bytes[LEVEL_RAM] -= footprint;
	assert(entry->copies > 0);
	entry->copies--;
	entry_unref(store, entry);
}

static bool drop_last_reference(struct ram_copy *copy)
{
	unsigned before = copy->references--;

	assert(before > 0);
	return before == 1;
}

void copy_unref(struct store *store, struct store_entry *entry, struct ram_copy *copy, size_t size)
{
	assert(entry_is_locked(store, entry));
	if (drop_last_reference(copy))
		destroy(store, entry, copy, size);
}

void copy_unref_unlocked(struct store *store, struct store_entry *entry, struct ram_copy *copy,
                         size_t size)
{
	struct store_shard *shard = entry_shard(store, entry);

	assert(no_shard_is_locked());
	if (!drop_last_reference(copy))
		return;
	entry_lock(store, entry);
	destroy(store, entry, copy, size);
	shard_unlock(shard);
}

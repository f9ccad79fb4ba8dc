/* Finding blocks and pinning them. */
#include "store/internal.h"

#include <utlist.h>

/* How long a block that is on disk waits for other readers to leave it some RAM. */
#define ROOM_PATIENCE SECOND

struct query {
	const struct store_owner *owner;
	const struct block_name *name;
	uint64_t generation;
};

static kvy_status miss_reason(const struct entry *entry, const struct siblings *siblings)
{
	switch (entry ? entry->state : STATE_ABSENT) {
	case STATE_WRITING:
		return KVY_MISS_NOT_COMMITTED;
	case STATE_EVICTING:
		return KVY_MISS_EVICTING;
	case STATE_QUARANTINED:
		return KVY_MISS_QUARANTINED;
	case STATE_ABSENT:
		return siblings->committed ? KVY_MISS_INCOMPATIBLE : KVY_MISS_ABSENT;
	default:
		return KVY_MISS_ABSENT;
	}
}

/* Under the lock of the name's shard, or the store's. */
static kvy_status find(const struct shard *shard, const struct query *query, struct entry **found)
{
	struct siblings siblings;
	struct entry *entry = shard_find(shard, query->owner, query->name, &siblings);

	if (entry && entry->generation &&
	    (!query->generation || query->generation == entry->generation)) {
		*found = entry;
		return KVY_OK;
	}
	if (!roster_find(shard->roster, query->owner))
		return KVY_UNAUTHORIZED;
	return miss_reason(entry, &siblings);
}

/* Sharpens a miss where the generation is stored as something else. Without a shard's lock. */
static kvy_status explain(struct store *store, const struct query *query, kvy_status miss)
{
	if (!query->generation || miss == KVY_UNAUTHORIZED)
		return miss;

	struct shard *shard = &store->shards[shard_of_generation(query->generation)];

	pthread_mutex_lock(&shard->lock);
	const struct entry *entry = shard_find_generation(shard, query->generation);
	if (entry && entry->tenant->live) {
		if (!same_owner(&entry->tenant->owner, query->owner))
			miss = KVY_UNAUTHORIZED;
		else if (memcmp(&entry->name, query->name, sizeof(entry->name)) != 0)
			miss = KVY_INCOMPATIBLE;
	}
	pthread_mutex_unlock(&shard->lock);
	return miss;
}

/* Uses with no arrival between them are one, so a hot block's lookups write nothing shared. */
static void count_use(struct store *store, struct entry *entry)
{
	uint32_t now = store->now;
	struct reuse_mark mark = entry_mark(entry);

	if (mark.time != now)
		entry_set_mark(entry, reuse_again(&entry->tenant->reuse, mark, now));
}

/* A block that proves useful earns a place on disk. If the store is busy, a later hit does it. */
static void offer_again(struct store *store, const struct query *query)
{
	struct entry *entry;

	if (pthread_mutex_trylock(&store->lock) != 0)
		return;
	if (find(shard_for(store, &query->name->key), query, &entry) == KVY_OK)
		backlog_offer(store, entry);
	pthread_mutex_unlock(&store->lock);
}

kvy_status store_lookup(struct store *store, const struct store_owner *owner,
                        const struct block_name *name, struct store_hit *hit)
{
	struct shard *shard = shard_for(store, &name->key);
	struct query query = {owner, name, 0};
	struct entry *entry;
	bool passed_over = false;

	pthread_mutex_lock(&shard->lock);
	kvy_status status = find(shard, &query, &entry);
	if (status == KVY_OK) {
		shard_prefetch_heir(store->shards, entry);
		*hit = (struct store_hit){entry->generation, entry->size, entry->copy != NULL};
		count_use(store, entry);
		passed_over = entry->passed_over;
	}
	pthread_mutex_unlock(&shard->lock);
	if (passed_over)
		offer_again(store, &query);
	return status;
}

/* Under either lock. */
static kvy_status pin_entry(struct entry *entry, struct store_pin *pin)
{
	if (entry->copy && !entry->copy->claims && !tenant_may_claim(entry->tenant, entry->size))
		return KVY_NO_SPACE;
	if (++entry->tenant->pins > entry->tenant->max_pins) {
		entry->tenant->pins--;
		return KVY_QUOTA_EXCEEDED;
	}
	*pin = (struct store_pin){entry, entry->copy, entry->generation, entry->size,
	                          .checksum = entry->checksum};
	if (entry->copy) {
		entry->copy->references++;
		copy_claim(entry->tenant, entry->copy, entry->size);
	}
	return KVY_OK;
}

/* Leaves the pin empty when the block is only on disk. */
static kvy_status pin_in_ram(struct store *store, const struct query *query, struct store_pin *pin)
{
	struct shard *shard = shard_for(store, &query->name->key);
	struct entry *entry;

	pthread_mutex_lock(&shard->lock);
	kvy_status status = find(shard, query, &entry);
	/* Whoever has a generation has just looked it up. */
	if (status == KVY_OK && !query->generation)
		count_use(store, entry);
	if (status == KVY_OK && entry->copy)
		status = pin_entry(entry, pin);
	pthread_mutex_unlock(&shard->lock);
	return status;
}

static kvy_status pin_on_disk(struct store *store, const struct query *query,
                              const struct store_waiter *waiter, struct store_pin *pin, bool *later)
{
	struct entry *entry;

	pthread_mutex_lock(&store->lock);
	kvy_status status = find(shard_for(store, &query->name->key), query, &entry);
	if (status == KVY_OK)
		status = pin_entry(entry, pin);
	if (status == KVY_OK && !pin->copy) {
		*later = true;
		entry->holds++;
		pin->waiter = *waiter;
		pin->give_up_at = clock_now() + ROOM_PATIENCE;
		DL_APPEND(store->loads, pin);
		pthread_cond_signal(&store->loader_wake);
	}
	pthread_mutex_unlock(&store->lock);
	return status;
}

kvy_status store_acquire(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, uint64_t generation,
                         const struct store_waiter *waiter, struct store_pin **pin, bool *later)
{
	struct query query = {owner, name, generation};
	struct store_pin *held = xmalloc(sizeof(*held));

	held->copy = NULL;
	/* Set first, because the waiter may run before this returns. */
	*pin = held;
	*later = false;

	kvy_status status = pin_in_ram(store, &query, held);

	if (status == KVY_OK && !held->copy)
		status = pin_on_disk(store, &query, waiter, held, later);
	if (status == KVY_OK)
		return status;
	*pin = NULL;
	free(held);
	return explain(store, &query, status);
}

struct store_span store_pin_payload(const struct store_pin *pin)
{
	return pin->copy ? copy_span(pin->copy, pin->size) : (struct store_span){0};
}

uint32_t store_pin_checksum(const struct store_pin *pin)
{
	return pin->checksum;
}

uint64_t store_pin_generation(const struct store_pin *pin)
{
	return pin->generation;
}

void store_release(struct store *store, struct store_pin *pin)
{
	pin->entry->tenant->pins--;
	if (pin->copy) {
		copy_unclaim(pin->entry->tenant, pin->copy, pin->size);
		copy_release_unlocked(store, pin->entry, pin->copy);
	} else {
		pthread_mutex_lock(&store->lock);
		entry_close(store, pin->entry);
		pthread_mutex_unlock(&store->lock);
	}
	free(pin);
}

/* A block that is only on disk needs no check now: its next read makes one. */
void store_suspect(struct store *store, const struct store_owner *owner,
                   const struct block_name *name, uint64_t generation)
{
	struct query query = {owner, name, generation};
	struct entry *entry;

	pthread_mutex_lock(&store->lock);
	if (find(shard_for(store, &name->key), &query, &entry) == KVY_OK && entry->copy) {
		struct copy *copy = entry->copy;
		struct record record = entry_record(entry);

		copy->references++;
		pthread_mutex_unlock(&store->lock);
		bool bad = span_checksum(name, copy_span(copy, record.size)) != record.checksum;
		pthread_mutex_lock(&store->lock);
		if (bad && entry->generation == record.generation)
			entry_quarantine(store, entry);
		copy_release(store, entry, copy);
	}
	pthread_mutex_unlock(&store->lock);
}

kvy_status store_invalidate(struct store *store, const struct store_owner *owner,
                            const struct block_name *name, uint64_t generation)
{
	struct query query = {owner, name, generation};
	struct entry *entry;

	pthread_mutex_lock(&store->lock);
	kvy_status status = find(shard_for(store, &name->key), &query, &entry);
	if (status == KVY_OK)
		entry_drop(store, entry);
	pthread_mutex_unlock(&store->lock);
	return status == KVY_OK ? status : explain(store, &query, status);
}

/* Finding blocks and pinning them. */
#include "store/internal.h"
#include "store/listing.h"

#include <sys/param.h>

/* How long a block that is on disk waits for other readers to leave it some RAM. */
#define ROOM_TIMEOUT SECOND
#define LOOKUP_GROUP 16      /* about as many cache misses as a core can have under way */
#define PREFETCHED_ENTRIES 2 /* of a bucket */
#define MAX_BLOCKS_AHEAD 16
#define MAX_BYTES_AHEAD (64 * MIB)
/* Fractions of RAM: for one reader's blocks ahead, and for all that are on their way. */
#define READER_FRACTION 8
#define AHEAD_FRACTION 4

struct block_query {
	const struct store_owner *owner;
	const struct block_name *name;
	uint64_t generation;
};

static kvy_status miss_reason(const struct store_entry *entry, const struct siblings *siblings)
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

/* Under the lock of the name's shard. */
static kvy_status find(const struct store_shard *shard, const struct block_query *query,
                       struct store_entry **found)
{
	struct siblings siblings;
	struct store_entry *entry = shard_find(shard, query->owner, query->name, &siblings);

	if (entry && entry->generation &&
	    (!query->generation || query->generation == entry->generation)) {
		*found = entry;
		return KVY_OK;
	}
	if (!tenant_set_find(shard->tenant_set, query->owner))
		return KVY_UNAUTHORIZED;

	kvy_status miss = miss_reason(entry, &siblings);

	assert(miss != KVY_OK);
	return miss;
}

/* Sharpens a miss where the generation is stored as something else. Without a shard's lock. */
static kvy_status explain(struct store *store, const struct block_query *query, kvy_status miss)
{
	if (!query->generation || miss == KVY_UNAUTHORIZED)
		return miss;

	struct store_shard *shard = &store->shards[shard_of_generation(query->generation)];

	shard_lock(shard);
	const struct store_entry *entry = shard_find_generation(shard, query->generation);
	if (entry && entry->tenant->live) {
		if (!same_owner(&entry->tenant->owner, query->owner))
			miss = KVY_UNAUTHORIZED;
		else if (memcmp(&entry->name, query->name, sizeof(entry->name)) != 0)
			miss = KVY_INCOMPATIBLE;
	}
	shard_unlock(shard);
	return miss;
}

/* Uses with no arrival between them are one, so a hot block's lookups write nothing shared. */
static void count_use(struct store *store, struct store_entry *entry)
{
	uint32_t now = store->now;
	struct reuse_mark mark = entry_mark(entry);

	if (entry->hits < STORE_MAX_HITS) {
		entry->hits++;
		entry->was_hit = true;
	}
	if (mark.time != now)
		entry_set_mark(entry, reuse_again(&entry->tenant->reuse, mark, now));
}

/* Under the shard's lock. On KVY_OK the entry is referenced and locked. */
static kvy_status find_and_lock(struct store *store, const struct block_query *query,
                                struct store_entry **found)
{
	struct store_shard *shard = shard_for(store, &query->name->key);

	for (;;) {
		kvy_status status = find(shard, query, found);

		if (status != KVY_OK)
			return status;

		uint64_t generation = (*found)->generation;

		entry_ref(store, *found);
		entry_lock_parent(store, *found);
		if ((*found)->generation == generation)
			return KVY_OK;
		entry_unref(store, *found);
	}
}

kvy_status store_lookup(struct store *store, const struct store_owner *owner,
                        const struct block_name *name, struct store_hit *hit)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct block_query query = {owner, name, 0};
	struct store_entry *entry;

	shard_lock(shard);
	kvy_status status = find(shard, &query, &entry);
	if (status == KVY_OK) {
		*hit = (struct store_hit){entry->generation, entry->size,
		                          entry_tier(entry) != TIER_DISK};
		count_use(store, entry);
		/* A block that proves useful earns a place on disk. */
		if (entry->passed_over && find_and_lock(store, &query, &entry) == KVY_OK) {
			writeback_offer(store, entry);
			entry_unref(store, entry);
		}
	}
	shard_unlock(shard);
	return status;
}

enum store_tier store_peek(struct store *store, const struct store_owner *owner,
                           const struct block_name *name)
{
	struct store_shard *shard = shard_for(store, &name->key);
	enum store_tier tier = TIER_NONE;
	struct store_entry *entry;

	shard_lock(shard);
	if (find(shard, &(struct block_query){owner, name, 0}, &entry) == KVY_OK)
		tier = entry_tier(entry);
	shard_unlock(shard);
	return tier;
}

/* A large index is not in the CPU's caches, so a group's misses are made to overlap. */
static void prefetch_group(struct store *store, const struct block_name *names, size_t count)
{
	for (size_t i = 0; i < count; i++)
		shard_prefetch_bucket(shard_for(store, &names[i].key), &names[i].key);
	for (size_t fetched = 0; fetched < PREFETCHED_ENTRIES; fetched++)
		for (size_t i = 0; i < count; i++) {
			struct store_shard *shard = shard_for(store, &names[i].key);

			shard_lock(shard);
			shard_prefetch_entry(shard, &names[i].key, fetched);
			shard_unlock(shard);
		}
}

size_t store_lookup_chain(struct store *store, const struct store_owner *owner,
                          const struct block_name *names, size_t count, struct store_hit *hits,
                          kvy_status *status)
{
	*status = KVY_OK;
	for (size_t done = 0; done < count; done++) {
		if (done % LOOKUP_GROUP == 0 && count - done > 1)
			prefetch_group(store, &names[done], MIN(count - done, LOOKUP_GROUP));
		*status = store_lookup(store, owner, &names[done], &hits[done]);
		if (*status != KVY_OK)
			return done;
	}
	return count;
}

size_t store_read_ahead_depth(const struct store *store, const struct store_pin *pin)
{
	uint64_t bytes = MIN(MAX_BYTES_AHEAD, store->budget[LEVEL_RAM] / READER_FRACTION);

	return MIN(bytes / arena_footprint(pin->size), MAX_BLOCKS_AHEAD);
}

/* It must not cost anyone a pin or a put, so it stays well clear of the limits on those. */
static bool may_read_ahead(const struct store *store, const struct store_entry *entry)
{
	uint64_t ram = store->budget[LEVEL_RAM];
	uint64_t bytes = arena_footprint(entry->size);

	return entry_tier(entry) == TIER_DISK && !entry->loading &&
	       entry->tenant->claimed + bytes <= ram / 2 &&
	       store->bytes_ahead + bytes <= ram / AHEAD_FRACTION;
}

void store_read_ahead(struct store *store, const struct store_owner *owner,
                      const struct block_name *name, uint64_t generation)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct store_entry *entry;

	shard_lock(shard);
	if (find(shard, &(struct block_query){owner, name, generation}, &entry) != KVY_OK ||
	    !may_read_ahead(store, entry)) {
		shard_unlock(shard);
		return;
	}
	if (!generation && !entry->foreseen)
		count_use(store, entry);
	entry->foreseen = true;
	store->bytes_ahead += arena_footprint(entry->size);

	struct store_pin *pin = xmalloc(sizeof(*pin));

	*pin = (struct store_pin){entry, NULL, entry->generation, .size = entry->size};
	loader_request(store, pin);
}

static kvy_status pin_entry(struct store_entry *entry, struct store_pin *pin)
{
	if (entry->copy && !entry->copy->claims && !tenant_may_claim(entry->tenant, entry->size))
		return KVY_NO_SPACE;
	if (++entry->tenant->pins > entry->tenant->max_pins) {
		entry->tenant->pins--;
		return KVY_QUOTA_EXCEEDED;
	}
	*pin = (struct store_pin){entry, entry->copy, entry->generation, entry->size,
	                          .checksum = entry->checksum};
	if (entry->copy)
		pin_attach_copy(pin, entry->copy);
	return KVY_OK;
}

static kvy_status acquire(struct store *store, const struct block_query *query,
                          struct store_pin *pin)
{
	struct store_entry *entry;
	kvy_status status = find(shard_for(store, &query->name->key), query, &entry);

	if (status != KVY_OK)
		return status;
	/* Whoever has a generation has just looked it up. */
	if (!query->generation && !entry->foreseen)
		count_use(store, entry);
	if (entry->foreseen)
		entry->foreseen = false;
	return pin_entry(entry, pin);
}

static bool begin_in_vram(struct store *store, struct store_pin *pin, int gpu)
{
	if (gpu != STORE_NO_GPU && pin->entry->mirrors)
		pin->use = vram_begin_hit(store->vram, gpu, entry_mirror_key(pin->entry));
	if (pin->use.mirror)
		entry_ref(store, pin->entry);
	return pin->use.mirror != NULL;
}

kvy_status store_acquire(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, uint64_t generation,
                         const struct store_waiter *waiter, struct store_pin **pin, bool *later)
{
	return store_acquire_on(store, STORE_NO_GPU, owner, name, generation, waiter, pin, later);
}

kvy_status store_acquire_on(struct store *store, int gpu, const struct store_owner *owner,
                            const struct block_name *name, uint64_t generation,
                            const struct store_waiter *waiter, struct store_pin **pin, bool *later)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct block_query query = {owner, name, generation};
	struct store_pin *held = xmalloc(sizeof(*held));

	shard_lock(shard);
	kvy_status status = acquire(store, &query, held);
	/* Set first, because the waiter may run before this returns. */
	*pin = status == KVY_OK ? held : NULL;
	*later = status == KVY_OK && !held->copy && !begin_in_vram(store, held, gpu);
	if (*later) {
		held->waiter = *waiter;
		held->give_up_at = clock_now() + ROOM_TIMEOUT;
		loader_request(store, held);
		return KVY_OK;
	}
	shard_unlock(shard);
	if (status == KVY_OK)
		return status;
	free(held);
	return explain(store, &query, status);
}

struct store_span store_pin_payload(const struct store_pin *pin)
{
	return pin->copy ? copy_span(pin->copy, pin->size) : (struct store_span){0};
}

size_t store_pin_size(const struct store_pin *pin)
{
	return pin->size;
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
	vram_end(store->vram, &pin->use, VRAM_UNTRIED);
	pin->entry->tenant->pins--;
	if (pin->copy) {
		copy_unclaim(pin->entry->tenant, pin->copy, pin->size);
		copy_unref_unlocked(store, pin->entry, pin->copy, pin->size);
	} else {
		entry_lock(store, pin->entry);
		entry_unref_and_unlock(store, pin->entry);
	}
	free(pin);
}

static void verify_copy(struct store *store, struct store_entry *entry)
{
	struct ram_copy *copy = entry->copy;
	struct block_record record = entry_record(entry);

	copy_ref(copy);
	entry_unlock(store, entry);
	bool bad = span_checksum(&record.name, copy_span(copy, record.size)) != record.checksum;
	entry_lock(store, entry);
	if (bad && entry->generation == record.generation)
		entry_quarantine(store, entry);
	copy_unref(store, entry, copy, record.size);
}

/* A block that is not in RAM needs no check now: its next read makes one. */
void store_suspect(struct store *store, const struct store_owner *owner,
                   const struct block_name *name, uint64_t generation)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct store_entry *entry;

	shard_lock(shard);
	if (find_and_lock(store, &(struct block_query){owner, name, generation}, &entry) ==
	    KVY_OK) {
		if (entry->copy)
			verify_copy(store, entry);
		entry_unref(store, entry);
	}
	shard_unlock(shard);
}

kvy_status store_invalidate(struct store *store, const struct store_owner *owner,
                            const struct block_name *name, uint64_t generation)
{
	struct store_shard *shard = shard_for(store, &name->key);
	struct block_query query = {owner, name, generation};
	struct store_entry *entry;

	shard_lock(shard);
	kvy_status status = find_and_lock(store, &query, &entry);
	if (status == KVY_OK) {
		entry_drop(store, entry);
		entry_unref(store, entry);
	}
	shard_unlock(shard);
	return status == KVY_OK ? status : explain(store, &query, status);
}

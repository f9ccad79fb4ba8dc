/* Entries by name and by generation. A generation's top bits are the shard of its name. */
#pragma once

#include "store/slab.h"

#include <assert.h>

#define CURSOR_END UINT64_MAX

struct entry_table {
	/* Atomic only so that a prefetch may read them without the lock. */
	struct store_entry **_Atomic buckets;
	atomic_uint bits;
	size_t count;
};

/* One call to the generator costs as much as the rest of a put, so it is made for many. */
struct random_pool {
	uint64_t values[128];
	size_t left;
};

/* Its lock guards all of it, and its entries. */
struct store_shard {
	_Alignas(64) pthread_mutex_t lock;
	struct store_shard *partner; /* which the lock's holder has locked too */
	_Alignas(64) struct entry_table names;
	struct entry_table generations;
	uint64_t seed;
	const struct tenant_set *tenant_set;
	struct store_pin *parked; /* until their entry's load ends */
	struct reuse_history history;
	struct slab_cache spare_entries;
	struct random_pool secrets;
};

static inline unsigned shard_of_key(const struct digest *key)
{
	return key->bytes[0] % SHARD_COUNT;
}

static inline unsigned shard_of_generation(uint64_t generation)
{
	return generation >> (64 - SHARD_BITS);
}

void shard_init(struct store_shard *shard);
/* Frees the copies that are left too. */
void shard_finish(struct store_shard *shard);

/* The shard that this thread locked first, or NULL. The model makes reading it a single load. */
extern _Thread_local const struct store_shard *locked_shard
	__attribute__((tls_model("initial-exec")));

static inline bool no_shard_is_locked(void)
{
	return !locked_shard;
}

/* By this thread. */
static inline bool shard_is_locked(const struct store_shard *shard)
{
	return locked_shard && (locked_shard == shard || locked_shard->partner == shard);
}

static inline void shard_lock(struct store_shard *shard)
{
	assert(no_shard_is_locked());
	pthread_mutex_lock(&shard->lock);
	locked_shard = shard;
}

/* For a mutex that comes before the shards in the order of locks. */
static inline void lock_before_shards(pthread_mutex_t *mutex)
{
	assert(no_shard_is_locked());
	pthread_mutex_lock(mutex);
}

/*
 * Locks a second shard, in place of the last partner. To keep the order of locks it may let go of
 * the first meanwhile, and then returns false.
 */
bool shard_join(struct store_shard *shard, struct store_shard *partner);
/* Unlocks its partner too. */
void shard_unlock(struct store_shard *shard);

/* Keyed, so that a client cannot choose names that collide. */
uint64_t shard_hash(const struct store_shard *shard, const struct digest *key);

/* Random, and neither 0 nor the largest value. */
uint64_t generation_for(const struct digest *key, struct random_pool *pool);

/* The other layouts of a key that shard_find() passed. */
struct siblings {
	unsigned count;
	bool committed;
};

/* siblings is complete only when the result is NULL or not committed. */
struct store_entry *shard_find(const struct store_shard *shard, const struct store_owner *owner,
                               const struct block_name *name, struct siblings *siblings);
/* The same among the entries of one tenant, which need not be live. */
struct store_entry *shard_find_of(const struct store_shard *shard,
                                  const struct store_tenant *tenant, const struct block_name *name,
                                  struct siblings *siblings);
struct store_entry *shard_find_generation(const struct store_shard *shard, uint64_t generation);
/*
 * Walks all committed entries. A cursor is the lowest generation still to come, and shard must be
 * that generation's. Returns NULL when the cursor moves on to the next shard, or to CURSOR_END.
 */
struct store_entry *shard_advance(const struct store_shard *shard, uint64_t *cursor);

/* Starts to fetch a key's bucket. It needs no lock. */
void shard_prefetch_bucket(const struct store_shard *shard, const struct digest *key);
/*
 * Passes up to `fetched` entries of the bucket, and starts to fetch the next unless one has the
 * key.
 */
void shard_prefetch_entry(const struct store_shard *shard, const struct digest *key,
                          size_t fetched);

void shard_add(struct store_shard *shard, struct store_entry *entry);
void shard_remove(struct store_shard *shard, struct store_entry *entry);
void shard_set_generation(struct store_shard *shard, struct store_entry *entry,
                          uint64_t generation);
/* Appends every entry. */
void shard_list(const struct store_shard *shard, struct entry_list *list);

void entry_list_append(struct entry_list *list, struct store_entry *entry);

/* Entries by name and by generation. A generation's top bits are the shard of its name. */
#pragma once

#include "store/entry.h"

#include <pthread.h>

#define SHARD_BITS 6
#define SHARD_COUNT (1U << SHARD_BITS)
#define CURSOR_END UINT64_MAX

struct table {
	/* Atomic only so that a prefetch may read them without the lock. */
	struct entry **_Atomic buckets;
	atomic_uint bits;
	size_t count;
};

/* Changing it takes both its lock and the store's, so either is enough to read it. */
struct shard {
	_Alignas(64) pthread_mutex_t lock;
	struct table names, generations;
	uint64_t seed;
	const struct roster *roster;
};

static inline unsigned shard_of_key(const struct digest *key)
{
	return key->bytes[0] % SHARD_COUNT;
}

static inline unsigned shard_of_generation(uint64_t generation)
{
	return generation >> (64 - SHARD_BITS);
}

void shard_init(struct shard *shard);
/* Frees the copies that are left too. */
void shard_finish(struct shard *shard);

/* Keyed, so that a client cannot choose names that collide. */
uint64_t shard_hash(const struct shard *shard, const struct digest *key);

/* One call to the generator costs as much as the rest of a put, so it is made for many. */
struct random_pool {
	uint64_t values[128];
	size_t left;
};

/* Random, and neither 0 nor the largest value. */
uint64_t generation_for(const struct digest *key, struct random_pool *pool);

/* The other layouts of a key that shard_find() passed. */
struct siblings {
	unsigned count;
	bool committed;
};

/* siblings is complete only when the result is NULL or not committed. */
struct entry *shard_find(const struct shard *shard, const struct store_owner *owner,
                         const struct block_name *name, struct siblings *siblings);
/* The same among the entries of one tenant, which need not be live. */
struct entry *shard_find_of(const struct shard *shard, const struct tenant *tenant,
                            const struct block_name *name, struct siblings *siblings);
struct entry *shard_find_generation(const struct shard *shard, uint64_t generation);
/*
 * Walks all committed entries. A cursor is the lowest generation still to come, and shard must be
 * that generation's. Returns NULL when the cursor moves on to the next shard, or to CURSOR_END.
 */
struct entry *shard_advance(const struct shard *shard, uint64_t *cursor);

/*
 * After a hit, the next lookup is most likely the block's child, so its bucket and entry are
 * fetched meanwhile. The note is a guess that is never dereferenced. shard is the child's; shards
 * are all.
 */
void shard_note_heir(const struct shard *shard, struct entry *parent, const struct entry *child);
void shard_prefetch_heir(const struct shard *shards, const struct entry *parent);

void shard_add(struct shard *shard, struct entry *entry);
void shard_remove(struct shard *shard, struct entry *entry);
void shard_set_generation(struct shard *shard, struct entry *entry, uint64_t generation);
/* Appends every entry. */
void shard_list(const struct shard *shard, struct entry_list *list);

void entry_list_append(struct entry_list *list, struct entry *entry);

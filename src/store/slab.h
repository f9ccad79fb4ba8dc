/* Memory for entries, on huge pages: in a large index, a lookup's cost is mostly its TLB misses. */
#pragma once

#include "store/entry.h"

/* Starts as zeros, but for its lock. It keeps what it has taken until the end. */
struct entry_slab {
	pthread_mutex_t lock;
	struct slab_chunk *chunks;
	size_t unused; /* in the first chunk */
	struct store_entry *freed;
};

/* A few free entries, which spare most calls the slab's lock. The caller serializes its use. */
struct slab_cache {
	struct store_entry *entries[32];
	size_t count;
};

struct store_entry *slab_take(struct entry_slab *slab, struct slab_cache *cache);
void slab_give(struct entry_slab *slab, struct slab_cache *cache, struct store_entry *entry);
void slab_finish(struct entry_slab *slab);

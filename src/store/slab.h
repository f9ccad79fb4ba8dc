/* Memory for entries, on huge pages: in a large index, a lookup's cost is mostly its TLB misses. */
#pragma once

#include "store/entry.h"

/* Starts as zeros. The caller serializes its use. It keeps what it has taken until the end. */
struct slab {
	struct slab_chunk *chunks;
	size_t unused; /* in the first chunk */
	struct entry *freed;
};

struct entry *slab_take(struct slab *slab);
void slab_give(struct slab *slab, struct entry *entry);
void slab_finish(struct slab *slab);

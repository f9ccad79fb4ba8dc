/* What a store holds, and what that is worth. Nothing here counts as a use. Thread-safe. */
#pragma once

#include "store/store.h"

#define STORE_MAX_HITS 7

struct block_listing {
	struct store_owner owner;
	struct block_name name;
	struct digest parent; /* which the store may have lost, or never held */
	bool has_parent;
	bool has_children;
	bool was_hit; /* since it came */
	bool is_kept; /* by a store_keep() */
	uint32_t size;
	uint32_t age; /* in blocks that have arrived since its last use */
	float worth;  /* as eviction estimates it */
};

/* False when the block is not served. */
bool store_describe(struct store *store, const struct store_owner *owner,
                    const struct block_name *name, struct block_listing *block);
/*
 * Lists served blocks from *cursor (0 at first) on, and returns 0 after the last. With min_hits, up
 * to STORE_MAX_HITS, it lists only those that have had so many hits since it last listed them so.
 */
size_t store_list(struct store *store, unsigned min_hits, uint64_t *cursor,
                  struct block_listing *blocks, size_t capacity);

/* The most that it can hold: the budget of its larger tier. */
uint64_t store_capacity(const struct store *store);
/* Of the blocks that wait in RAM to be written to disk. */
uint64_t store_unwritten_bytes(const struct store *store);
/* From now on they are written without the usual delay. */
void store_hurry_writes(struct store *store);

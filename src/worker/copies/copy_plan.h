/*
 * In which order, and in which batches, a store's blocks are offered to peers.
 *
 * The most valuable block goes first, with the chain before it and the one that has continued it
 * last, so that a conversation is one piece. A batch goes to one peer. It is filled up with later
 * chains that branch from its own, such as snapshots, or that all begin in the same place.
 */
#pragma once

#include "store/listing.h"

#define COPY_PLAN_MAX_BLOCKS ((size_t)1 << 20) /* of more, at least the best half of this stays */
/* Less is not worth the round trips of an offer. */
#define COPY_PLAN_MIN_BATCH_BYTES (2 * MIB)

struct copy_batch {
	struct store_owner owner;
	struct digest layout;
	struct digest *keys; /* parents first, without the blocks of earlier batches */
	size_t count;
};

struct copy_plan {
	struct copy_batch *batches; /* the most valuable first */
	size_t count;
	uint64_t blocks, bytes; /* of all that was listed, whether or not it is in a batch */
};

struct copy_survey {
	/* Unless 0, only blocks with that many hits are listed, and count theirs from 0 again. */
	unsigned min_hits;
	const struct digest *skipped_layout; /* optional */
	uint64_t max_bytes;                  /* no chain is added once the batches have this much */
	uint64_t min_batch_bytes; /* however small the store, a batch is filled up to this */
};

/* It reads the whole index, so it is not for a loop's thread. */
struct copy_plan copy_plan_survey(struct store *store, const struct copy_survey *survey);
/* The same of blocks that are already listed, which it reorders. Free of I/O. */
struct copy_plan copy_plan_make(struct block_listing *listings, size_t count,
                                const struct copy_survey *survey);
void copy_plan_finish(struct copy_plan *plan);

/*
 * Erases old tombstones from the bucket. When the bucket has fewer entries than the mirror has
 * keys, it finds out which are gone: tombstones, which it then frees, or records, which are lost.
 */
#pragma once

#include "bus/bucket.h"
#include "records/records.h"

struct sweep {
	struct records *records;
	uint64_t origin;
	kvy_time opened;

	bool found_loss;
	kvy_time erase_due;
	struct bucket_state audited;

	/* The round under way. */
	struct sweep_item *items;
	size_t count;
	size_t shortfall; /* of entries; 0 for a round that erases */
};

/* On the loop, when the records are as of state. True if sweep_run() and sweep_end() must follow.
 */
bool sweep_begin(struct sweep *sweep, struct bucket_state state, kvy_time now);
/* Blocks. */
void sweep_run(struct sweep *sweep, struct bucket *bucket);
void sweep_end(struct sweep *sweep, kvy_time now);

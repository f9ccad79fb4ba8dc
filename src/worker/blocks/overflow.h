/*
 * A run of verified blocks on their way to one reader, whose chain is longer than the store can
 * hold. Each lies in a reservation that is never committed: it counts against the tenant's budgets,
 * and evicts no more of the chain than one run takes.
 */
#pragma once

#include "link/frame.h"
#include "store/store.h"

struct block_overflow {
	struct store *store;
	size_t count;
	struct overflow_block {
		struct store_write *write; /* NULL for a block that is not in it */
		struct block_head head;    /* as the peer sent it */
	} blocks[];
};

/* The blocks in a run, for a reader that had `count` blocks of `bytes` in all before the first. */
size_t overflow_run_length(size_t count, uint64_t bytes);
struct block_overflow *overflow_create(struct store *store, size_t count);
/* Ends the reservations that are left in it. Safe on NULL. */
void overflow_destroy(struct block_overflow *overflow);

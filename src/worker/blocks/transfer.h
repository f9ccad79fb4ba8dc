/* Copies a run of blocks from one peer into the store. It blocks, so it runs on a pool. */
#pragma once

#include "link/channel.h"
#include "store/store.h"
#include "worker/blocks/overflow.h"
#include "worker/blocks/split_wait.h"

/* A chain that this worker lacks. */
struct pull_order {
	struct store_owner owner;
	struct digest peer_key;
	struct digest layout;
	kvy_time deadline;
	bool has_parent;
	struct digest parent;
	struct digest *keys;
	size_t count;
	/* Optional, for keys that are no chain: each one's parent, or NULL where it has none. */
	const struct digest **parents;
	const uint32_t *max_sizes;       /* optional: a larger block is KVY_TOO_LARGE */
	struct block_overflow *overflow; /* optional: takes the blocks in place of the store */
};

struct block_transfer {
	struct store *store;
	const struct pull_order *order;
	const struct address *peer;
	kvy_cancel *cancel;
	struct link link; /* one left by an earlier transfer, or a closed one */
	size_t next;      /* the first key to copy, and afterwards the first that was not */
	size_t end;
	struct split_deadline split; /* optional; it moves on with each block */
	kvy_time advanced;           /* when it started, or last finished a block */
	kvy_time started, answered;
	uint64_t bytes; /* of the blocks that it finished, and of one that `split` cut short */
	kvy_status status;
	struct error error; /* the same in words */
	bool cut_short;     /* by `split`, in the middle of a block */
	bool peer_failed;   /* it was dead, stalled, or too slow to finish a block */
	bool store_failed;  /* so no other peer would help */
};

void transfer_run(struct block_transfer *transfer);

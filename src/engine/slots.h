/* Moves whole blocks of KV into and out of the slots. For the decode thread. */
#pragma once

#include "engine/model.h"

/* Blocks pass through this sequence. Its id is in their bytes, so it is part of the abi. */
#define SCRATCH_SEQUENCE 0

/* Consecutive blocks of a chain; blocks[0] is its block number `first`. */
struct window {
	size_t first, count;
	kvy_block *blocks;
};

struct slots {
	struct model *model;
	uint64_t *generations[MAX_SLOTS]; /* of the blocks that each slot imported */
	size_t imported[MAX_SLOTS];
};

static inline llama_seq_id sequence_of(size_t slot)
{
	return SCRATCH_SEQUENCE + 1 + (llama_seq_id)slot;
}

void slots_init(struct slots *slots, struct model *model);
void slots_finish(struct slots *slots);
void slots_clear(struct slots *slots, size_t slot);

/* Each cuts the window's count down to the blocks that it could move. */
void slots_export(struct slots *slots, size_t slot, struct window *window);
/* The slot ends where the window starts. libllama trusts the bytes: verify them first. */
void slots_import(struct slots *slots, size_t slot, struct window *window);

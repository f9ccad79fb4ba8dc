/* Copies whole blocks of KV between a libllama sequence and memory. */
#pragma once

#include "engine/model.h"

/* Blocks pass through this sequence. Its id is in their bytes, so it is part of the abi. */
#define SCRATCH_SEQUENCE 0

/* Consecutive blocks of a sequence, side by side. */
struct window {
	size_t first, count;
	uint8_t *bytes;
};

/* Each cuts the window's count down to the blocks that it could copy. */
void blocks_export(struct model *model, llama_seq_id sequence, struct window *window);
/* The sequence ends where the window starts. libllama trusts the bytes: verify them first. */
void blocks_import(struct model *model, llama_seq_id sequence, struct window *window);

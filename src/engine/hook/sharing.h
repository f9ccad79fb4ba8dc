/*
 * A batch attends over every cell in use, so requests with a common prefix run faster on one copy
 * of it. The store gave both the same generation, which proves that they have the same owner. For
 * the decode thread.
 */
#pragma once

#include "engine/hook/libllama.h"

/* A slot that still holds this block at this index, or SCRATCH_SLOT for none. */
int32_t sharing_find(uint32_t index, uint64_t generation);
/* The slot has imported a whole block. A generation of 0 is never shared. */
void sharing_note(const struct hook_memory *shared, int32_t slot, uint32_t index,
                  uint64_t generation);
/* The sequence, or every one if it is negative, loses its tokens from this position on. */
void sharing_forget(int32_t sequence, int32_t first);

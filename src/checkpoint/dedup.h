/* Where other revisions in the cache say that they have the chunks that a tree lacks. */
#pragma once

#include "checkpoint/gc.h"

/* Blocks. */
struct dedup_index *dedup_build(const struct checkpoint_gc *gc, const struct checkpoint_tree *tree);
void dedup_free(struct dedup_index *dedup); /* safe on NULL */
/* A file and an offset in it, or NULL. What is there now has yet to be verified. */
const char *dedup_find(const struct dedup_index *dedup, uint64_t chunk, uint64_t *offset);

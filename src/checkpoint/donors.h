/* Where other revisions in the cache say that they have the chunks that a tree lacks. */
#pragma once

#include "checkpoint/inventory.h"

/* Blocks. */
struct donors *donors_find(const struct inventory *inventory, const struct tree *tree);
void donors_free(struct donors *donors); /* safe on NULL */
/* A file and an offset in it, or NULL. What is there now has yet to be verified. */
const char *donors_offer(const struct donors *donors, uint64_t chunk, uint64_t *offset);

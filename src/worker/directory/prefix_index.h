/*
 * Maps the prefix hashes of prompts to the blocks that cover them, so that a hash is announced in
 * the tier of its block and goes with it. Free of I/O.
 */
#pragma once

#include "store/store.h"

#define PREFIX_INDEX_MAX ((size_t)1 << 20)          /* later hashes are not indexed */
#define PREFIX_INDEX_MAX_UNSTORED ((size_t)1 << 15) /* blocks that the store does not vouch for */

struct prompt_hashes {
	const uint64_t *hashes;
	const uint32_t *ends; /* the bytes of text before each */
	size_t count;
	size_t size; /* of the whole text */
};

struct prefix_index_cursor {
	uint64_t hash, serial;
};

/* announce gets an event for each change of a hash, with layout 0. It must not call back. */
struct prefix_index *prefix_index_create(void (*announce)(void *context,
                                                          const struct store_event *event),
                                         void *context);
void prefix_index_destroy(struct prefix_index *index); /* safe on NULL */
size_t prefix_index_count(const struct prefix_index *index);

/* chain has the prompt's blocks as the store holds them now; at least one. */
void prefix_index_bind(struct prefix_index *index, const struct prompt_hashes *prompt,
                       const struct store_event *chain, size_t length);
/*
 * snapshot is the last block of one that lies `shared` blocks into the prompt's `length`. The
 * resume hashes of the last hashes before that point are bound to it. One that has yet to be stored
 * takes none from one that is.
 */
void prefix_index_bind_snapshot(struct prefix_index *index, const struct prompt_hashes *prompt,
                                size_t shared, size_t length, const struct store_event *snapshot);
/* For an engine with a cache of its own, which is taken to hold what it was asked last. */
void prefix_index_remember(struct prefix_index *index, const struct prompt_hashes *prompt);
/* Ties a hash to a held block as a peer had it, unless it has a held block here already. */
void prefix_index_adopt(struct prefix_index *index, uint64_t hash, const struct store_event *block,
                        size_t position);
/* Writes the hashes that are tied to a block, and returns how many fitted. */
size_t prefix_index_hashes_of(const struct prefix_index *index, uint64_t hint, uint64_t *hashes,
                              size_t capacity);
/* Every change in the store, in order. */
void prefix_index_follow(struct prefix_index *index, const struct store_event *event);
/* For when a change was missed. It announces nothing. */
void prefix_index_clear(struct prefix_index *index);

/* Lists the hashes that are held from the cursor (zero at first) on; 0 after the last. */
size_t prefix_index_dump(const struct prefix_index *index, struct prefix_index_cursor *cursor,
                         struct store_event *events, size_t capacity);

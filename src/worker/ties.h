/*
 * Ties the marks in prompts' text to the blocks that cover them, so that a mark is announced in the
 * tier of its block and goes with it. Free of I/O.
 */
#pragma once

#include "store/store.h"

#define TIES_MAX ((size_t)1 << 20)       /* later marks are not tied */
#define TIES_MAX_LOOSE ((size_t)1 << 15) /* blocks that the store does not vouch for */

struct prompt_marks {
	const uint64_t *marks;
	const uint32_t *ends; /* the bytes of text before each */
	size_t count;
	size_t size; /* of the whole text */
};

struct ties_cursor {
	uint64_t mark, serial;
};

/* announce gets a note for each change of a mark, with layout 0. It must not call back. */
struct ties *ties_create(void (*announce)(void *context, const struct store_event *note),
                         void *context);
void ties_destroy(struct ties *ties); /* safe on NULL */
size_t ties_count(const struct ties *ties);

/* chain has the prompt's blocks as the store holds them now; at least one. */
void ties_bind(struct ties *ties, const struct prompt_marks *prompt,
               const struct store_event *chain, size_t length);
/*
 * snapshot is the last block of one that lies `shared` blocks into the prompt's `length`. If the
 * store holds it, the resume marks of the last marks before that point are tied to it.
 */
void ties_bind_snapshot(struct ties *ties, const struct prompt_marks *prompt, size_t shared,
                        size_t length, const struct store_event *snapshot);
/* For an engine with a cache of its own, which is taken to hold what it was asked last. */
void ties_remember(struct ties *ties, const struct prompt_marks *prompt);
/* Every change in the store, in order. */
void ties_follow(struct ties *ties, const struct store_event *note);
/* For when a change was missed. It announces nothing. */
void ties_clear(struct ties *ties);

/* Lists the marks that are held from the cursor (zero at first) on; 0 after the last. */
size_t ties_dump(const struct ties *ties, struct ties_cursor *cursor, struct store_event *notes,
                 size_t capacity);

/*
 * Moves one request's state between its slot and the store. The calls block, and a failure only
 * means that less is restored or saved.
 */
#pragma once

#include "engine/cache.h"
#include "engine/prompt.h"
#include "engine/split.h"

#define TRANSFER_MAX_SNAPSHOTS 7 /* that one request saves, three of them only in a split */
#define TRANSFER_WARM_STOPS 2

struct transfer {
	const struct cache *cache;
	unsigned slot;
	const char *grant;
	kvy_identity identity;
	enum split_role role;
	const atomic_bool *cancelled; /* ends a restore */

	struct tokens tokens; /* the prompt, and at the end the reply too */
	kvy_block *chain;     /* one for each block of those */
	size_t stored;        /* leading blocks that the store has */
	bool save_failed;
	const char *miss; /* after a restore: why, if it brought nothing; static */

	struct snapshot_list snapshots;
	size_t saved[TRANSFER_MAX_SNAPSHOTS]; /* positions of the snapshots that it has put */
	size_t saved_count;
	size_t warm_stops[TRANSFER_WARM_STOPS]; /* where a warming needs snapshots; rising, or 0 */
};

struct transfer_owner {
	const char *grant, *domain;
	enum split_role role;
};

/* The owner and the flag outlive it. */
struct transfer *transfer_create(const struct cache *cache, struct transfer_owner owner,
                                 unsigned slot, const struct tokens *prompt,
                                 const atomic_bool *cancelled);
void transfer_destroy(struct transfer *transfer); /* safe on NULL */

/* Restores the longest stored prefix, short of the last token, into the empty slot. */
size_t transfer_restore(struct transfer *transfer);
/* Saves a buffer of blocks, while the slot holds `held` of the prompt. True if there are more. */
bool transfer_save_some(struct transfer *transfer, size_t held);
/* Saves all that is left, once the request has ended with these tokens in the slot. */
void transfer_save_rest(struct transfer *transfer, const struct tokens *held);

/* For snapshots.c. */
kvy_call transfer_call(const struct transfer *transfer, size_t bytes);
/* On a decoder it goes on for as long as the prefiller's blocks keep coming. */
kvy_status transfer_look_up(const struct transfer *transfer, kvy_block *chain, size_t count,
                            size_t bytes, size_t *found);
void transfer_note_status(kvy_status status, const char *purpose);
/* Of the block that ends at this boundary; NULL at the start. */
const kvy_prefix *transfer_prefix_at(const struct transfer *transfer, size_t position);
/* Imports the blocks that cover the tokens up to `end`. Returns how far it came. */
size_t transfer_import(struct transfer *transfer, size_t end);

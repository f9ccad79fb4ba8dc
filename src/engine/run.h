/* What generation.c and prefill.c share. The calls block. */
#pragma once

#include "engine/generation.h"

/* One run in a slot. */
struct run {
	struct generation *generation;
	const struct model *model;
	struct transfer *transfer; /* NULL without a cache */
	size_t restored;           /* tokens that came from the store */
	size_t placed;             /* tokens that we put in the slot, by a restore or a prefill */
	size_t certain;            /* tokens of the prompt that the slot is known to hold */
	bool rewound;              /* the server went back into state that cannot be rewound */
	bool saving;               /* blocks of the prompt may be left to save */
	bool cut_short;            /* the server may still be at work on the last call */

	struct delta *delta; /* of the events since the last that had a count of tokens */
	size_t predicted;
	const char *finish_reason;
	struct refusal refusal;
};

static inline bool needs_snapshots(const struct run *run)
{
	return run->model->hook && hook_needs_snapshots(run->model->hook);
}

static inline bool sends_tokens(const struct generation *generation)
{
	return !generation->request->chat || generation->as_completion;
}

static inline bool only_prefills(const struct run *run)
{
	return run->generation->owner.role == SPLIT_PREFILLER;
}

/* generation.c */
/*
 * Takes over the body. False when the call failed or was given up. It hangs up only after the first
 * event, so that whatever is next asked of the slot comes after this request.
 */
bool run_follow(struct run *run, const char *path, json_t *body,
                void (*take)(struct run *, const json_t *));
/* If the erase fails, the next call still reuses nothing, since nothing is placed. */
void run_start_over(struct run *run);
void generation_note_prefill(struct generation *generation, const json_t *timings);

/* prefill.c. Each restores what it can into the empty slot first. */
void prefill_for_reply(struct run *run);
/* Computes all that a decoder will look up, and saves all but the last blocks. */
void prefill_for_decoder(struct run *run);
void prefill_for_warming(struct run *run);

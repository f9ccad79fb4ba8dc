/* Brings a slot as far into its prompt as it must be before the reply is asked for. */
#include "engine/fields.h"
#include "engine/run.h"
#include "engine/snapshots.h"
#include "model/prefill_cost.h"

#include <sys/param.h>

/* A chat with this much to prefill gets a call of its own for it, to be saved while it answers. */
#define LONG_PREFILL ENGINE_BATCH_TOKENS

static void take_prefill_event(struct run *run, const json_t *event)
{
	if (json_is_true(field(event, "stop")))
		generation_note_prefill(run->generation, field(event, "timings"));
}

static bool prefill(struct run *run, size_t count)
{
	struct generation *generation = run->generation;

	if (count <= run->placed || generation->cancelled)
		return false;
	if (run_follow(run, "/completion",
	               prefill_body(run->model, generation->slot, generation->prompt->tokens.ids,
	                            count, run->placed > 0),
	               take_prefill_event)) {
		run->placed = count;
		return true;
	}
	if (!generation->cancelled)
		run_start_over(run);
	return false;
}

/* A decoder is waiting for these blocks, so each chunk is saved before the next is computed. */
static bool prefill_in_chunks(struct run *run, size_t count)
{
	const struct cache *cache = run->transfer->cache;
	size_t chunk = prefill_chunk_tokens(run->model->prefill_rate);
	size_t interval =
		needs_snapshots(run)
			? split_snapshot_interval(count - MIN(run->placed, count),
	                                          cache->block_size, cache->hook->snapshot_bytes)
			: SIZE_MAX;

	for (size_t snapshot = run->placed; run->placed + chunk < count;) {
		if (!prefill(run, (run->placed + chunk) / BLOCK_TOKENS * BLOCK_TOKENS))
			return false;
		if (run->placed - snapshot >= interval && count - run->placed >= interval / 2)
			snapshots_save(run->transfer, snapshot = run->placed, false);
		while (transfer_save_some(run->transfer, run->placed))
			continue;
	}
	return prefill(run, count);
}

static void prefill_to_snapshot(struct run *run, size_t position, bool is_fork)
{
	position = position / BLOCK_TOKENS * BLOCK_TOKENS;
	if (!run->transfer)
		prefill(run, position);
	else if (only_prefills(run) ? prefill_in_chunks(run, position) : prefill(run, position))
		snapshots_save(run->transfer, position, is_fork);
}

/* The last cut is made without a cache too, so that a warm request rounds as a cold one does. */
static void prefill_to_snapshots(struct run *run)
{
	const struct prompt *prompt = run->generation->prompt;
	bool ends_turn = run->generation->request->chat && !prompt->has_media;
	size_t tail = MAX(ends_turn ? run->model->volatile_tail : 0, 1);
	size_t last = prompt->tokens.count - MIN(tail, prompt->tokens.count);
	size_t fork = run->transfer ? MIN(run->transfer->stored * BLOCK_TOKENS, last) : 0;

	prefill_to_snapshot(run, fork, true);
	if (run->transfer)
		prefill_to_snapshot(run, MIN(prompt->preamble, last), true);
	prefill_to_snapshot(run, last, false);
}

static void restore(struct run *run)
{
	struct generation *generation = run->generation;
	kvy_time start = clock_now();

	if (run->transfer)
		run->placed = run->restored = transfer_restore(run->transfer);
	if (generation->replay.count > 0)
		return;
	generation->timing = (struct prefill_timing){
		.queue = start - generation->submitted,
		.restore = clock_now() - start,
		.miss = run->transfer                       ? run->transfer->miss
	                : generation->request->cache_prompt ? "no_reuse"
	                                                    : "bypassed",
	};
}

void prefill_for_reply(struct run *run)
{
	struct generation *generation = run->generation;
	size_t count = generation->prompt->tokens.count;

	restore(run);
	generation->backlog = count - run->placed;
	if (needs_snapshots(run))
		prefill_to_snapshots(run);
	else if (run->transfer && !sends_tokens(generation) &&
	         (count - run->placed >= LONG_PREFILL + BLOCK_TOKENS ||
	          (generation->request->n > 1 && count > BLOCK_TOKENS)))
		prefill(run, count - BLOCK_TOKENS);
}

void prefill_for_decoder(struct run *run)
{
	size_t count = run->generation->prompt->tokens.count;
	size_t whole = (count - 1) / BLOCK_TOKENS * BLOCK_TOKENS;

	restore(run);
	run->generation->backlog = count - run->placed;
	if (!run->transfer || whole == 0)
		return;
	if (needs_snapshots(run))
		prefill_to_snapshots(run);
	prefill_in_chunks(run, needs_snapshots(run) ? whole : count);
}

/* Later prompts part from it after the system text, or at the last token of the last message. */
void prefill_for_warming(struct run *run)
{
	const struct prompt *prompt = run->generation->prompt;
	size_t count = prompt->tokens.count;
	size_t end = MAX(run->generation->request->chat ? prompt->text_end : count, 1) - 1;

	if (!run->transfer || count <= BLOCK_TOKENS)
		return;
	size_t *stops = run->transfer->warm_stops;
	stops[0] = MIN(prompt->preamble, count - 1) / BLOCK_TOKENS * BLOCK_TOKENS;
	stops[1] = end / BLOCK_TOKENS * BLOCK_TOKENS;
	restore(run);
	run->generation->backlog = count - run->placed;
	for (size_t i = 0; needs_snapshots(run) && i < TRANSFER_WARM_STOPS; i++)
		prefill_to_snapshot(run, stops[i], true);
	prefill(run, needs_snapshots(run) ? (count - 1) / BLOCK_TOKENS * BLOCK_TOKENS : count);
}

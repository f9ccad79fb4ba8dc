#include "engine/generation.h"
#include "base/digest.h"
#include "engine/fields.h"
#include "engine/run.h"
#include "engine/server_call.h"
#include "engine/server_slot.h"
#include "loop/mailbox.h"

#include <string.h>
#include <sys/param.h>

#define CANCEL_CHECK (50 * MILLISECOND)

struct delta_letter {
	struct generation *generation;
	struct delta *delta;
	struct usage prefill;
};

static void deliver_delta(void *context)
{
	struct delta_letter *letter = context;

	letter->generation->watcher->delta(letter->generation, letter->delta, letter->prefill);
	free(letter);
}

static void deliver_shared(void *context)
{
	struct generation *generation = context;

	generation->watcher->shared(generation);
}

static void deliver_finished(void *context)
{
	struct generation *generation = context;

	generation->watcher->finished(generation);
}

static bool outgrew_budget(const struct run *run)
{
	return run->predicted > run->generation->budget;
}

static const char *known_finish_reason(const json_t *reason)
{
	return is_text(reason, "length")       ? "length"
	       : is_text(reason, "tool_calls") ? "tool_calls"
	                                       : "stop";
}

void generation_note_prefill(struct generation *generation, const json_t *timings)
{
	if (json_count(timings, "prompt_n") < BLOCK_TOKENS)
		return;
	generation->prefilled += json_count(timings, "prompt_n");
	generation->prefill_seconds += json_number_value(field(timings, "prompt_ms")) / 1000;
}

/* The server renders a chat again, and a template that reads the clock may give other tokens. */
static void note_first_token(struct run *run, const json_t *timings)
{
	struct generation *generation = run->generation;
	size_t kept = json_count(timings, "cache_n");

	run->rewound = needs_snapshots(run) && kept > 0 && kept < run->placed;
	run->certain = sends_tokens(generation) ? generation->prompt->tokens.count
	                                        : MIN(kept, run->placed);
	/* Exporting moves a window's cells, and so changes the rounding of the tokens to come. */
	run->saving = run->transfer &&
	              (!run->model->hook->shared->layout.window || generation->request->n > 1);
	generation->backlog = 0;
	generation_note_prefill(generation, timings);
	if (!generation->has_spoken)
		generation->usage = (struct usage){.prompt = kept + json_count(timings, "prompt_n"),
		                                   .cached = MIN(kept, run->restored)};
}

static void pass_on(struct run *run)
{
	struct generation *generation = run->generation;
	struct delta_letter *letter = xmalloc(sizeof(*letter));

	if (generation->request->splits_reasoning)
		reasoning_split(&generation->splitter, run->delta, run->finish_reason != NULL);
	generation->generator->generated += run->predicted - generation->usage.completion;
	generation->usage.completion = run->predicted;
	generation->has_spoken |= !delta_is_empty(run->delta);
	*letter = (struct delta_letter){generation, run->delta, generation->usage};
	run->delta = NULL;
	mailbox_post(generation->generator->mailbox, deliver_delta, letter);
}

/* A token's events end with one that has timings. */
static void take_reply_event(struct run *run, const json_t *event)
{
	const json_t *choice = json_array_get(field(event, "choices"), 0);
	const json_t *timings = field(event, "timings");

	if (!run->delta)
		run->delta = delta_create();
	delta_add_choice(run->delta, choice);
	if (field(choice, "finish_reason"))
		run->finish_reason = known_finish_reason(field(choice, "finish_reason"));
	if (!timings)
		return;
	if (run->predicted == 0)
		note_first_token(run, timings);
	run->predicted = json_count(timings, "predicted_n");
	run->generation->decoded = run->predicted;
	run->generation->decode_seconds = json_number_value(field(timings, "predicted_ms")) / 1000;
	if (!run->rewound && !outgrew_budget(run) && run->predicted > run->generation->replay.count)
		pass_on(run);
	delta_destroy(run->delta);
	run->delta = NULL;
}

static void save_some(struct run *run)
{
	run->saving = transfer_save_some(run->transfer, run->certain);
	if (!run->saving)
		mailbox_post(run->generation->generator->mailbox, deliver_shared, run->generation);
}

/* See hook/padding.c. It pays only for a request that is alone, and long enough to have blocks. */
static void ask_for_padding(const struct run *run, bool wanted)
{
	const struct generation *generation = run->generation;
	const struct model *model = run->model;

	if (model->hook)
		model->hook->shared->pad_batches =
			wanted && generation->generator->running == 1 && !needs_snapshots(run) &&
			generation->prompt->tokens.count >= BLOCK_TOKENS &&
			!generation->prompt->has_media && !model_speculates(model);
}

bool run_follow(struct run *run, const char *path, json_t *body,
                void (*take)(struct run *, const json_t *))
{
	struct generation *generation = run->generation;
	size_t count = generation->prompt->tokens.count;
	bool begun = false;

	json_object_update_new(body,
	                       json_pack("{s:b,s:b}", "stream", true, "return_progress", true));
	ask_for_padding(run, true);
	struct server_call *call =
		server_call_start(run->model->socket, path, body, SERVER_MAX_REPLY);
	run->refusal.code = NULL;
	while (!server_call_has_ended(call) && !run->rewound && !(begun && generation->cancelled)) {
		json_t *event =
			server_call_next(call, run->saving ? 0 : CANCEL_CHECK, &run->refusal);
		const json_t *progress = field(event, "prompt_progress");

		if (progress)
			generation->backlog = count - MIN(json_count(progress, "processed"), count);
		else if (event)
			take(run, event);
		else if (run->saving)
			save_some(run);
		begun |= event != NULL;
		json_decref(event);
	}
	bool whole = server_call_has_ended(call) && !run->refusal.code;
	server_call_destroy(call);
	ask_for_padding(run, false);
	run->cut_short = !whole;
	return whole;
}

static bool await_idle(struct run *run)
{
	run->cut_short =
		run->cut_short && !slot_await_idle(run->model->socket, run->generation->slot);
	return !run->cut_short;
}

static bool erase(struct run *run)
{
	return await_idle(run) && slot_erase(run->model->socket, run->generation->slot);
}

void run_start_over(struct run *run)
{
	erase(run);
	delta_destroy(run->delta);
	*run = (struct run){run->generation, run->model, run->transfer, .restored = 0};
}

static uint32_t choose_seed(const struct run *run)
{
	const struct generation *generation = run->generation;
	const struct request *request = generation->request;

	if (generation->replay.count > 0)
		return hook_replay(run->model->hook, generation->slot, generation->replay.ids,
		                   generation->replay.count);
	uint64_t seed = request->seed == -1 ? random_u64() : (uint64_t)request->seed;
	return (uint32_t)((seed + generation->index % request->n) % UINT32_MAX % REPLAY_SEED);
}

/* A token past the budget is sampled and never cached. It shows that the reply was not done. */
static bool ask_with_seed(struct run *run, uint32_t seed)
{
	const struct generation *generation = run->generation;
	const struct tokens *tokens = &generation->prompt->tokens;
	json_t *body = json_copy(generation->request->settings);

	json_object_update_new(
		body, json_pack("{s:i,s:b,s:I,s:I,s:b,s:{s:b}}", "id_slot", (int)generation->slot,
	                        "cache_prompt", run->placed > 0, "n_predict",
	                        (json_int_t)MIN(generation->budget + 1, generation->max_tokens),
	                        "seed", (json_int_t)seed, "timings_per_token", true,
	                        "stream_options", "include_usage", true));
	if (!sends_tokens(generation)) {
		json_object_update(body, generation->request->chat_fields);
		return run_follow(run, "/v1/chat/completions", body, take_reply_event);
	}
	json_object_set_new(body, "prompt", tokens_json(tokens->ids, tokens->count));
	if (generation->as_completion)
		json_object_set_new(body, "preserved_tokens", reasoning_tokens());
	return run_follow(run, "/v1/completions", body, take_reply_event);
}

static bool ask(struct run *run)
{
	struct hook *hook = run->model->hook;
	uint32_t seed = choose_seed(run);

	if (!hook)
		return ask_with_seed(run, seed);
	hook_begin_reply(hook, run->generation->slot, seed);
	bool answered = ask_with_seed(run, seed);
	if (hook_end_reply(hook, run->generation->slot))
		return answered;
	return refuse(&run->refusal, INVALID, "",
	              "the reply came to a point at which its grammar or schema allows no token of "
	              "this model; look for an empty range, such as a minimum above its maximum");
}

/* The server fails a chat whose reply it cannot parse, and its text is still an answer. */
static bool may_ask_as_completion(const struct run *run)
{
	const struct generation *generation = run->generation;

	return run->refusal.code && run->refusal.from_server &&
	       refusal_status(&run->refusal) == 500 && !sends_tokens(generation) &&
	       generation->request->is_plain && !generation->has_spoken;
}

static bool answer(struct run *run)
{
	struct generation *generation = run->generation;

	if (generation->cancelled)
		return false;
	bool answered = ask(run);
	if (!run->rewound && !may_ask_as_completion(run))
		return answered;
	generation->as_completion |= !run->rewound;
	generation->usage.completion = generation->replay.count;
	run_start_over(run);
	return ask(run);
}

/* The slot ends with the reply's tokens, but for the one past the budget. */
static bool keep_for_replay(struct generation *generation, const struct tokens *held)
{
	size_t count = generation->budget;

	if (held->count != generation->usage.prompt + count)
		return false;
	generation->replay.ids = xreallocarray(generation->replay.ids, count, sizeof(int32_t));
	generation->replay.count = count;
	memcpy(generation->replay.ids, held->ids + held->count - count, count * sizeof(int32_t));
	return true;
}

static void finish(struct run *run, bool answered)
{
	struct generation *generation = run->generation;

	if (answered && run->finish_reason)
		generation->finish_reason = outgrew_budget(run) ? "length" : run->finish_reason;
	else if (run->refusal.code)
		generation->refusal = run->refusal;
	else if (!generation->cancelled)
		refusal_format(&generation->refusal, ENGINE_ERROR, "",
		               "llama-server ended its reply too soon");
	mailbox_post(generation->generator->mailbox, deliver_finished, generation);
}

/* What was computed for a client that left is saved too. */
static void conclude(struct run *run, bool answered)
{
	struct generation *generation = run->generation;
	bool may_replay = answered && outgrew_budget(run);
	struct tokens held = {0};

	if (generation->cancelled && generation->usage.prompt == 0) {
		size_t reached = generation->prompt->tokens.count - generation->backlog;

		generation->usage = (struct usage){reached, MIN(run->restored, reached), 0};
	}
	if (!may_replay)
		finish(run, answered);
	if ((run->transfer || may_replay) && !run->refusal.code && await_idle(run))
		held.ids = (int32_t *)hook_read_tokens(run->model->hook, generation->slot,
		                                       &held.count);
	if (may_replay && !(held.ids && keep_for_replay(generation, &held)))
		finish(run, answered);
	if (held.ids && run->transfer)
		transfer_save_rest(run->transfer, &held);
}

static void answer_nothing(struct run *run)
{
	struct generation *generation = run->generation;

	generation->backlog = 0;
	generation->usage = (struct usage){generation->prompt->tokens.count, run->restored, 0};
	run->finish_reason = "length";
	run->delta = delta_create();
	pass_on(run);
	finish(run, !generation->cancelled);
}

static void save_placed(struct run *run)
{
	const struct tokens held = {run->generation->prompt->tokens.ids, run->placed};

	if (run->transfer && run->placed > 0 && await_idle(run))
		transfer_save_rest(run->transfer, &held);
}

/* Its worker names the stored blocks as soon as it has the reply. */
static void run_for_warming(struct run *run)
{
	prefill_for_warming(run);
	save_placed(run);
	answer_nothing(run);
}

/* Leaves in the store what a decoder will look up. */
static void run_for_decoder(struct run *run)
{
	prefill_for_decoder(run);
	answer_nothing(run);
	save_placed(run);
}

void generation_run(struct generation *generation)
{
	struct generator *generator = generation->generator;
	const struct request *request = generation->request;
	struct run run = {generation, generator->model, .transfer = NULL};
	bool *dirty = &generator->dirty[generation->slot];

	if (*dirty && !slot_reclaim(run.model->socket, generation->slot, &run.refusal)) {
		finish(&run, false);
		return;
	}
	generation->as_completion |=
		request->splits_reasoning && request->is_plain && run.model->hides_reasoning;
	if (generator->cache && generation->owner.grant)
		run.transfer =
			transfer_create(generator->cache, generation->owner, generation->slot,
		                        &generation->prompt->tokens, &generation->cancelled);
	if (only_prefills(&run)) {
		run_for_decoder(&run);
	} else if (request->warms) {
		run_for_warming(&run);
	} else {
		prefill_for_reply(&run);
		conclude(&run, answer(&run));
	}
	transfer_destroy(run.transfer);
	delta_destroy(run.delta);
	*dirty = !erase(&run);
}

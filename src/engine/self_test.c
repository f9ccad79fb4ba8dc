#include "engine/self_test.h"
#include "engine/hook_client.h"
#include "engine/prompt.h"
#include "engine/server_call.h"
#include "engine/server_slot.h"

#include <kvyard/kvyard.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#define SLOT 1
#define PREFIX_TOKENS ((size_t)2 * BLOCK_TOKENS)
#define FORK_TOKENS (BLOCK_TOKENS + BLOCK_TOKENS / 2) /* where state can be rewound */
#define TAIL_TOKENS 4
#define COMPARED 4 /* of the likeliest tokens */
#define LISTED 16
#define HEADER_ROOM (4 * KIB)   /* that the cache adds to a block */
#define WINDOW_TRIAL_SECONDS 10 /* of prefill, at most */

/* A prompt, and a copy of the state of its first `length` tokens. */
struct trial {
	struct model *model;
	struct hook *hook;
	struct error *error;
	int32_t *tokens;
	size_t length;
	struct block_run blocks;
	char *snapshot;
	size_t snapshot_size;
};

static void fill_tokens(const struct model *model, int32_t *tokens, size_t count, uint32_t seed)
{
	const struct gguf_model *gguf = model->gguf;

	for (size_t i = 0; i < count; i++) {
		seed = seed * 1664525 + 1013904223;
		size_t token = (seed >> 8) % gguf->token_count;
		tokens[i] = gguf->tokens[token].control ? model->plain_token : (int32_t)token;
	}
}

/* The reply, once the slot holds these tokens and has reused exactly `held` of them. */
static json_t *predict(struct model *model, const int32_t *tokens, size_t count, size_t held,
                       struct error *error)
{
	json_t *body = prefill_body(model, SLOT, tokens, count, held > 0);
	struct refusal refusal;

	json_object_set_new(body, "n_probs", json_integer(LISTED));
	json_t *reply = server_ask(model->socket, "/completion", body, &refusal);
	const json_t *timings = json_object_get(reply, "timings");
	size_t reused = json_count(timings, "cache_n");
	double rate = json_number_value(json_object_get(timings, "prompt_per_second"));

	model->prefill_rate = MAX(model->prefill_rate, rate);
	if (reply && reused == held)
		return reply;
	if (reply)
		error_format(error, "llama-server reused %zu tokens of %zu", reused, held);
	else
		*error = refusal.error;
	json_decref(reply);
	return NULL;
}

static bool prefill(struct model *model, const int32_t *tokens, size_t count, struct error *error)
{
	json_t *reply = predict(model, tokens, count, 0, error);
	bool done = reply != NULL;

	json_decref(reply);
	return done;
}

static json_t *continue_prompt(struct trial *trial, size_t held)
{
	return predict(trial->model, trial->tokens, held + TAIL_TOKENS, held, trial->error);
}

static const json_t *likeliest(const json_t *reply)
{
	const json_t *first = json_array_get(json_object_get(reply, "completion_probabilities"), 0);

	return json_object_get(first, "top_logprobs");
}

/* One that is not listed is at most as likely as the last that is. */
static double logprob_in(const json_t *list, const json_t *candidate)
{
	const json_t *item = NULL;

	for (size_t i = 0; i < json_array_size(list); i++) {
		item = json_array_get(list, i);
		if (json_equal(json_object_get(item, "id"), json_object_get(candidate, "id")))
			break;
	}
	item = json_object_get(item, "logprob");
	return json_is_number(item) ? json_number_value(item) : NAN;
}

static bool agree(const json_t *own, const json_t *restored, struct error *error)
{
	for (size_t i = 0; i < COMPARED; i++) {
		const json_t *candidate = json_array_get(likeliest(own), i);
		double gap = fabs(logprob_in(likeliest(own), candidate) -
		                  logprob_in(likeliest(restored), candidate));

		if (!(gap <= SELF_TEST_TOLERANCE))
			return fail(error,
			            "log-probabilities from restored blocks are %.3g off, and "
			            "rounding explains %g",
			            gap, SELF_TEST_TOLERANCE);
	}
	return true;
}

static bool begin(struct trial *trial, size_t length)
{
	trial->length = length;
	trial->tokens = xreallocarray(trial->tokens, length + TAIL_TOKENS, sizeof(*trial->tokens));
	fill_tokens(trial->model, trial->tokens, length + TAIL_TOKENS, (uint32_t)length);
	return prefill(trial->model, trial->tokens, length, trial->error);
}

static bool measure(struct trial *trial)
{
	struct hook *hook = trial->hook;
	size_t count = 0;
	const int32_t *tokens = hook_read_tokens(hook, SLOT, &count);

	if (!tokens || count != trial->length ||
	    memcmp(tokens, trial->tokens, count * sizeof(*tokens)) != 0)
		return fail(trial->error, "the hook cannot read a slot's tokens");
	if (!hook_measure(hook, SLOT))
		return fail(trial->error, "this model's state cannot be cut into blocks");
	return hook->shared->layout.block_bytes <= KVY_MAX_BLOCK_BYTES - HEADER_ROOM ||
	       fail(trial->error, "a block of this model is past the store's limit");
}

static bool save(struct trial *trial)
{
	struct hook *hook = trial->hook;
	size_t block_bytes = hook->shared->layout.block_bytes;
	size_t size = trial->length / BLOCK_TOKENS * block_bytes;

	trial->blocks = (struct block_run){0, trial->length, hook->snapshot, block_bytes, 0};
	trial->snapshot = hook->snapshot + size;
	if (size < SNAPSHOT_MAX_BYTES && hook_needs_snapshots(hook))
		trial->snapshot_size =
			hook_save_snapshot(hook, SLOT, trial->length, trial->snapshot);
	return (size < SNAPSHOT_MAX_BYTES && hook_export(hook, SLOT, &trial->blocks) &&
	        (trial->snapshot_size || !hook_needs_snapshots(hook))) ||
	       fail(trial->error, "the hook cannot export a slot's state");
}

static bool restore(struct trial *trial, size_t count)
{
	struct hook *hook = trial->hook;

	return (slot_erase(hook->socket, SLOT) && hook_import(hook, SLOT, &trial->blocks, NULL) &&
	        (!trial->snapshot_size ||
	         hook_load_snapshot(hook, SLOT, trial->snapshot, trial->snapshot_size)) &&
	        hook_write_tokens(hook, SLOT, trial->tokens, count)) ||
	       fail(trial->error, "the hook cannot restore a slot's state");
}

/* The slot holds the first `held` tokens, and has computed them itself. */
static bool compare(struct trial *trial, size_t held)
{
	json_t *own = continue_prompt(trial, held);
	json_t *restored = own && restore(trial, held) ? continue_prompt(trial, held) : NULL;
	bool same = restored && agree(own, restored, trial->error);

	json_decref(own);
	json_decref(restored);
	return same;
}

static bool compare_fork(struct trial *trial)
{
	size_t fork = hook_needs_snapshots(trial->hook) ? trial->length : FORK_TOKENS;

	fill_tokens(trial->model, trial->tokens + fork, TAIL_TOKENS, 1);
	return prefill(trial->model, trial->tokens, fork, trial->error) && compare(trial, fork);
}

/* Tokens leave a window only in a longer prompt, which a slow device is spared. */
static bool compare_past_window(struct trial *trial)
{
	const struct model *model = trial->model;
	size_t length = roundup(trial->hook->shared->layout.window + 1, BLOCK_TOKENS);

	if (length <= trial->length || length + TAIL_TOKENS >= model->plan.context ||
	    (double)length > model->prefill_rate * WINDOW_TRIAL_SECONDS)
		return true;
	return begin(trial, length) && save(trial) && compare(trial, length);
}

bool self_test(struct model *model, struct hook *hook, struct error *error)
{
	struct trial trial = {.model = model, .hook = hook, .error = error};

	if (!hook->shared->attached)
		return fail(error, "llama-server did not load the hook; it must be a build with "
		                   "shared libraries");
	if (model->plan.context <= PREFIX_TOKENS + TAIL_TOKENS)
		return fail(error, "a context of %zu tokens or fewer is too short for blocks",
		            PREFIX_TOKENS + TAIL_TOKENS);
	bool passed = begin(&trial, PREFIX_TOKENS) && measure(&trial) && save(&trial);

	/* That of a full window is larger, in proportion at most. */
	hook->snapshot_bytes =
		trial.snapshot_size * (hook->shared->layout.window / PREFIX_TOKENS + 1);
	passed = passed && compare(&trial, PREFIX_TOKENS) && compare_fork(&trial) &&
	         compare_past_window(&trial);
	hook_free_snapshot(hook);
	free(trial.tokens);
	return passed ||
	       fail_within(error, "the self-test failed on llama-server %s", model->build);
}

bool warm_up(struct model *model, struct error *error)
{
	int32_t tokens[BLOCK_TOKENS];
	size_t count = MIN(COUNT_OF(tokens), model->plan.context - 1);

	fill_tokens(model, tokens, count, 0);
	bool decodes = model->hook || count == 0 || prefill(model, tokens, count, error) ||
	               fail_within(error, "the model cannot decode");
	return decodes &&
	       (slot_erase(model->socket, SLOT) || fail(error, "llama-server cannot erase a slot"));
}

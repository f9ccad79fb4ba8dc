/*
 * Keeps the prompt out of the penalties, replays a reply that had to wait for room, and ends one
 * whose grammar allows no token.
 */
#include "engine/hook/libllama.h"

#include <math.h>
#include <string.h>

/* The server resets a chain, feeds it the prompt, and only then samples. */
static _Thread_local const struct llama_sampler *fed_with_prompt;
/* The server applies a grammar to all tokens, has the chain choose one, and feeds it to both. */
static _Thread_local const struct llama_sampler *applied_grammar, *dead_grammar;

/* libllama takes NULL for a sampler that does nothing. */
static bool is_named(const struct llama_sampler *sampler, const char *name)
{
	return sampler && strcmp(llama.sampler_name(sampler), name) == 0;
}

/* The slot whose tokens this chain is to repeat, or SCRATCH_SLOT for none. */
static unsigned replayed_slot(const struct hook_memory *shared, const struct llama_sampler *chain)
{
	uint32_t slot = is_named(chain, "chain") ? llama.sampler_get_seed(chain) - REPLAY_SEED : 0;

	return slot < HOOK_SLOTS && shared->replays[slot].next < shared->replays[slot].count
	               ? slot
	               : SCRATCH_SLOT;
}

/* Of two running replies with one seed, neither is blamed. */
static void report_dead_end(struct hook_memory *shared, uint32_t seed)
{
	struct hook_reply *found = NULL;

	for (struct hook_reply *reply = shared->replies; reply < shared->replies + HOOK_SLOTS;
	     reply++) {
		if (!reply->running || reply->seed != seed)
			continue;
		if (found)
			return;
		found = reply;
	}
	if (found)
		found->dead_end = true;
}

/* A chain picks a banned token when all are. A grammar throws at one, and older servers abort. */
static void end_if_banned(struct hook_memory *shared, const struct llama_sampler *chain,
                          struct llama_candidates *candidates)
{
	if (candidates->selected >= 0 && candidates->items[candidates->selected].logit > -INFINITY)
		return;
	dead_grammar = applied_grammar;
	report_dead_end(shared, llama.sampler_get_seed(chain));
	candidates->selected = 0;
	if (shared->end_token >= 0)
		candidates->items[0].token = shared->end_token;
}

void llama_sampler_reset(struct llama_sampler *sampler)
{
	bool attached = hook_attach();

	llama.sampler_reset(sampler);
	if (attached && is_named(sampler, "chain"))
		fed_with_prompt = sampler;
}

void llama_sampler_accept(struct llama_sampler *sampler, int32_t token)
{
	struct hook_memory *shared = hook_attach();

	if (sampler && sampler == dead_grammar) {
		dead_grammar = NULL;
		return;
	}
	if (!sampler || sampler != fed_with_prompt) {
		unsigned slot = shared ? replayed_slot(shared, sampler) : SCRATCH_SLOT;

		if (slot != SCRATCH_SLOT)
			shared->replays[slot].next++;
		llama.sampler_accept(sampler, token);
		return;
	}
	for (int32_t i = 0; i < llama.sampler_chain_n(sampler); i++) {
		struct llama_sampler *member = llama.sampler_chain_get(sampler, i);

		if (!is_named(member, "penalties"))
			llama.sampler_accept(member, token);
	}
}

void llama_sampler_apply(struct llama_sampler *sampler, struct llama_candidates *candidates)
{
	struct hook_memory *shared = hook_attach();

	fed_with_prompt = dead_grammar = NULL;
	llama.sampler_apply(sampler, candidates);
	if (!shared)
		return;
	shared->pad_batches = false;
	if (is_named(sampler, "grammar") && candidates->count > 1) {
		applied_grammar = sampler;
	} else if (applied_grammar && is_named(sampler, "chain")) {
		end_if_banned(shared, sampler, candidates);
		applied_grammar = NULL;
	}
	unsigned slot = replayed_slot(shared, sampler);
	if (slot != SCRATCH_SLOT && candidates->selected >= 0)
		candidates->items[candidates->selected].token =
			hook_tokens(shared, slot)[shared->replays[slot].next];
}

/* Keeps the prompt out of the penalties, and replays a reply that had to wait for room. */
#include "engine/hook/libllama.h"

#include <string.h>

/* The server resets a chain, feeds it the prompt, and only then samples. */
static _Thread_local const struct llama_sampler *fed_with_prompt;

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

	fed_with_prompt = NULL;
	llama.sampler_apply(sampler, candidates);
	if (!shared)
		return;
	shared->pad_batches = false;
	unsigned slot = replayed_slot(shared, sampler);
	if (slot != SCRATCH_SLOT && candidates->selected >= 0)
		candidates->items[candidates->selected].token =
			hook_tokens(shared, slot)[shared->replays[slot].next];
}

#include "engine/sampler.h"
#include "base/digest.h"

#include <math.h>
#include <sys/param.h>

/* Dividing logits by less would only risk an overflow. */
#define GREEDY_BELOW 1e-4

static void add_biases(struct llama_sampler *chain, const struct llama_vocab *vocabulary,
                       const struct sampling *sampling)
{
	int32_t size = llama_vocab_n_tokens(vocabulary);
	int32_t count = 0;

	if (sampling->bias_count == 0 && !sampling->ignore_eos)
		return;
	llama_logit_bias *biases = xcalloc(sampling->bias_count + size, sizeof(*biases));
	for (size_t i = 0; i < sampling->bias_count; i++)
		biases[count++] =
			(llama_logit_bias){sampling->biases[i].token, sampling->biases[i].amount};
	for (llama_token token = 0; sampling->ignore_eos && token < size; token++)
		if (llama_vocab_is_eog(vocabulary, token))
			biases[count++] = (llama_logit_bias){token, -INFINITY};
	llama_sampler_chain_add(chain, llama_sampler_init_logit_bias(size, count, biases));
	free(biases);
}

struct llama_sampler *sampler_create(const struct llama_vocab *vocabulary,
                                     const struct sampling *sampling, size_t max_tokens)
{
	struct llama_sampler *chain =
		llama_sampler_chain_init(llama_sampler_chain_default_params());
	uint64_t seed = sampling->seed == -1 ? random_u64() : (uint64_t)sampling->seed;

	add_biases(chain, vocabulary, sampling);
	llama_sampler_chain_add(chain,
	                        llama_sampler_init_penalties((int32_t)max_tokens,
	                                                     (float)sampling->repetition_penalty,
	                                                     (float)sampling->frequency_penalty,
	                                                     (float)sampling->presence_penalty));
	if (sampling->temperature < GREEDY_BELOW) {
		llama_sampler_chain_add(chain, llama_sampler_init_greedy());
		return chain;
	}
	llama_sampler_chain_add(chain,
	                        llama_sampler_init_top_k((int32_t)MIN(sampling->top_k, INT32_MAX)));
	llama_sampler_chain_add(chain, llama_sampler_init_temp((float)sampling->temperature));
	llama_sampler_chain_add(chain, llama_sampler_init_top_p((float)sampling->top_p, 1));
	llama_sampler_chain_add(chain, llama_sampler_init_min_p((float)sampling->min_p, 1));
	/* The remainder is never the one value that would ask libllama for a random seed. */
	llama_sampler_chain_add(chain, llama_sampler_init_dist(seed % LLAMA_DEFAULT_SEED));
	return chain;
}

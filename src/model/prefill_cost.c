#include "model/prefill_cost.h"

#include <sys/param.h>

/* A chunk is whole batches of the built-in engine, so that it rounds as an unsplit prefill does. */
#define BATCH_TOKENS 512
#define MAX_BATCHES 64
#define CHUNK_SECONDS 0.25

struct prefill_choice prefill_choose(struct prefill_costs costs)
{
	bool is_measured = costs.link_rate > 0;
	double transfer = is_measured ? costs.bytes / costs.link_rate : 0;
	double fetching = costs.fixed + MAX(costs.remote, transfer);
	bool fetches = fetching < costs.local;

	return (struct prefill_choice){fetches, fetches && is_measured ? fetching : costs.local};
}

size_t prefill_chunk_tokens(double tokens_per_second)
{
	double batches = tokens_per_second * CHUNK_SECONDS / BATCH_TOKENS;

	return (size_t)MIN(MAX(batches, 1), MAX_BATCHES) * BATCH_TOKENS;
}

#include <kvyard/kvyard.h>

#include <stdbool.h>

/* After these a put would only make the caller wait again. */
static bool cache_is_out(kvy_status status)
{
	return status == KVY_MISS_UNAVAILABLE || status == KVY_MISS_TIMEOUT ||
	       status == KVY_CANCELLED;
}

int kvy_get_or_recompute(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                         const kvy_prefix *parent, kvy_block *chain, size_t count, unsigned flags,
                         kvy_recompute *recompute, void *context, kvy_outcome *outcome)
{
	kvy_outcome unwanted;

	if (!outcome)
		outcome = &unwanted;
	for (size_t i = 0; i < count; i++)
		chain[i].generation = 0;
	outcome->get = kvy_get(client, call, id, chain, count, &outcome->reused);
	outcome->put = outcome->get;

	size_t first = outcome->reused;
	for (size_t i = first; i < count; i++) {
		int failure = recompute(context, i, &chain[i]);

		if (failure)
			return failure;
	}
	if (first < count && !cache_is_out(outcome->get))
		outcome->put = kvy_put(client, call, id, first ? &chain[first - 1].prefix : parent,
		                       chain + first, count - first, flags, NULL);
	return 0;
}

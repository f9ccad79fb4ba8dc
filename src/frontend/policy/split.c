#include "frontend/policy/split.h"
#include "frontend/policy/route.h"
#include "frontend/state/roles.h"
#include "model/prefill_cost.h"

#include <sys/param.h>

/* A split takes a slot on two nodes, and the estimates are rough, so it must save a tenth. */
#define MARGIN 0.9
#define CALL_SECONDS 0.02 /* a second request, and the polls */
/* The decoder allows this many times what is expected. */
#define TOLERANCE 1.5
#define MIN_PATIENCE_SECONDS 1
/* The longer a prompt, the further its last chunks fall below the measured rate. */
#define PATIENCE_SHARE 0.03         /* of the decoder's time alone */
#define UNMEASURED_LINK_RATE 12.5e6 /* bytes a second, for the patience only */

static bool can_prefill_for(const struct cluster *cluster, const struct dispatch *dispatch,
                            const Kvy__Model *model, const struct replica_endpoint *endpoint)
{
	return endpoint != dispatch->endpoint && node_is_active(endpoint->node) &&
	       endpoint->candidate.layout == dispatch->endpoint->candidate.layout &&
	       endpoint->replica->health == KVY__REPLICA__HEALTH__HEALTHY &&
	       endpoint_has_room(endpoint) && node_may_prefill(endpoint->node, model) &&
	       !endpoint_is_unloading(cluster, endpoint);
}

/* The replicas that the tenant may use, with those that can prefill first. */
static void list_replicas(const struct cluster *cluster, const struct dispatch *dispatch,
                          const Kvy__Model *model, struct routing *routing, struct candidate **list)
{
	ENDPOINTS_EACH (endpoint, cluster, dispatch->revision.spec_digest) {
		if (!dispatch_reaches(dispatch, endpoint))
			continue;
		list[routing->count++] = &endpoint->candidate;
		if (can_prefill_for(cluster, dispatch, model, endpoint)) {
			list[routing->count - 1] = list[routing->serving];
			list[routing->serving++] = &endpoint->candidate;
		}
	}
}

/* A decoder that cannot dial an open prefiller has measured only the relay. */
static double link_rate(const struct candidate *decoder, const struct candidate *prefiller)
{
	return prefiller->closed || decoder->pull_rate <= 0 ? decoder->relay_rate
	                                                    : decoder->pull_rate;
}

/* The two ends of a split, and what the prompt would cost on each. */
struct split_pair {
	const struct candidate *decoder, *prefiller;
	struct route_estimate alone, remote;
	double text_bytes;
};

static double uncached_tokens(const struct split_pair *pair)
{
	return (double)pair->remote.uncached * pair->prefiller->byte_tokens;
}

static double chunk_tokens(const struct split_pair *pair)
{
	const struct candidate *prefiller = pair->prefiller;
	double usual = (double)prefill_chunk_tokens(1 / prefiller->token_time);

	return MIN(prefiller->chunk_tokens > 0 ? prefiller->chunk_tokens : usual,
	           uncached_tokens(pair));
}

static double kv_bytes_of(const struct candidate *candidate, double tokens)
{
	return tokens * candidate->kv_bytes / candidate->byte_tokens;
}

static double tail_seconds(const struct candidate *decoder)
{
	return decoder->block_tokens * decoder->token_time;
}

static bool is_sooner(const struct split_pair *pair)
{
	const struct candidate *decoder = pair->decoder;
	double rate = link_rate(decoder, pair->prefiller), chunk = chunk_tokens(pair);
	/* The first chunk's prefill and the last one's transfer overlap nothing. */
	double unshared = rate > 0 ? MIN(chunk * pair->prefiller->token_time,
	                                 kv_bytes_of(decoder, chunk) / rate)
	                           : 0;
	const struct prefill_costs costs = {
		.local = pair->alone.work * MARGIN,
		.remote = pair->remote.wait + pair->remote.work,
		.fixed = CALL_SECONDS + unshared + tail_seconds(decoder),
		.bytes = (pair->text_bytes - (double)pair->alone.held) * decoder->kv_bytes +
	                 decoder->snapshot_bytes,
		.link_rate = rate,
	};

	return uncached_tokens(pair) >= 2 * decoder->block_tokens && prefill_choose(costs).fetches;
}

/* Blocks that the prefiller has but must compute again, for want of a snapshot, show no progress.
 */
static double start_seconds(const struct split_pair *pair)
{
	const struct route_estimate *remote = &pair->remote;
	double visible = MIN(pair->text_bytes - (double)remote->stored, (double)remote->uncached);

	return TOLERANCE *
	       MAX(remote->wait + remote->work - visible * pair->prefiller->byte_time, 0);
}

static double patience_seconds(const struct split_pair *pair)
{
	const struct candidate *decoder = pair->decoder;
	double rate = link_rate(decoder, pair->prefiller);
	double largest = kv_bytes_of(decoder, decoder->block_tokens) + decoder->snapshot_bytes;
	double gap = chunk_tokens(pair) * pair->prefiller->token_time +
	             largest / (rate > 0 ? rate : UNMEASURED_LINK_RATE);

	return MAX(MIN_PATIENCE_SECONDS + TOLERANCE * gap, PATIENCE_SHARE * pair->alone.work);
}

static struct split_plan plan(const struct routing *routing, const struct candidate *decoder)
{
	const struct route_comparison found = route_compare(routing, decoder);
	struct candidate *prefiller = routing->candidates[found.index];
	const struct split_pair pair = {decoder, prefiller, found.given, found.chosen,
	                                (double)routing->prefixes->size};
	double cached = pair.text_bytes - (double)pair.remote.uncached;

	if (!is_sooner(&pair))
		return (struct split_plan){0};
	return (struct split_plan){
		.prefiller = (struct replica_endpoint *)prefiller,
		.prefiller_work = route_duration(pair.remote.work),
		.decoder_work = route_duration(tail_seconds(decoder)),
		.start = route_duration(start_seconds(&pair)),
		.patience = route_duration(patience_seconds(&pair)),
		.cached_tokens = (size_t)(cached * prefiller->byte_tokens),
		.uncached_tokens = (size_t)uncached_tokens(&pair),
	};
}

struct split_plan split_choose(const struct cluster *cluster, const struct dispatch *dispatch,
                               const Kvy__Model *model, kvy_time now)
{
	struct candidate *list[MAX_NODES];
	struct routing routing = {cluster->directory, dispatch->prefixes, list, .now = now};

	if (!model->policy->n_prefill_selector || !dispatch->endpoint->candidate.layout ||
	    !dispatch->prefixes || !dispatch->prefixes->is_one_text)
		return (struct split_plan){0};
	list_replicas(cluster, dispatch, model, &routing, list);
	if (!routing.serving)
		return (struct split_plan){0};
	return plan(&routing, &dispatch->endpoint->candidate);
}

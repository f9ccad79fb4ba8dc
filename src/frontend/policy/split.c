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
	       job_status(cluster, endpoint->node, model->spec->name).state != JOB_UNLOADING;
}

/* The replicas that the tenant may use, with those that can prefill first. */
static void list_replicas(const struct cluster *cluster, const struct dispatch *dispatch,
                          const Kvy__Model *model, struct routing *routing, struct candidate **list)
{
	ENDPOINTS_EACH (endpoint, cluster, dispatch->revision.spec_digest) {
		if (!endpoint->ready || !endpoint->node->online ||
		    !access_allows_node(dispatch->tenant, endpoint->node))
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

static struct split_plan plan(const struct routing *routing, const struct candidate *decoder,
                              struct candidate *prefiller)
{
	const struct route_estimate alone = route_estimate(routing, decoder);
	const struct route_estimate remote = route_estimate(routing, prefiller);
	double size = (double)routing->prefixes->size, rate = link_rate(decoder, prefiller);
	double tokens = (double)remote.uncached * prefiller->byte_tokens;
	double chunk = MIN((double)prefill_chunk_tokens(1 / prefiller->token_time), tokens) *
	               prefiller->token_time;
	double tail = decoder->block_tokens * decoder->token_time;
	const struct prefill_costs costs = {
		.local = alone.work * MARGIN,
		.remote = remote.wait + remote.work,
		.fixed = CALL_SECONDS + chunk + tail,
		.bytes = (size - (double)alone.held) * decoder->kv_bytes + decoder->snapshot_bytes,
		.link_rate = rate,
	};

	if (tokens < 2 * decoder->block_tokens || !prefill_choose(costs).fetches)
		return (struct split_plan){0};
	/* A block that the prefiller has but must compute again, for want of a snapshot, shows
	 * nothing. */
	double visible = MIN(size - (double)remote.stored, (double)remote.uncached);
	double start = MAX(costs.remote - visible * prefiller->byte_time, 0);
	double crossing = (decoder->block_tokens * decoder->kv_bytes / decoder->byte_tokens +
	                   decoder->snapshot_bytes) /
	                  (rate > 0 ? rate : UNMEASURED_LINK_RATE);
	double patience = MAX(MIN_PATIENCE_SECONDS + TOLERANCE * (chunk + crossing),
	                      PATIENCE_SHARE * alone.work);

	return (struct split_plan){
		.prefiller = (struct replica_endpoint *)prefiller,
		.prefiller_work = route_duration(remote.work),
		.decoder_work = route_duration(tail),
		.start = route_duration(TOLERANCE * start),
		.patience = route_duration(patience),
		.cached_tokens =
			(size_t)((size - (double)remote.uncached) * prefiller->byte_tokens),
		.uncached_tokens = (size_t)tokens,
	};
}

struct split_plan split_choose(const struct cluster *cluster, const struct dispatch *dispatch,
                               const Kvy__Model *model, kvy_time now)
{
	struct candidate *list[MAX_NODES];
	struct routing routing = {cluster->directory, dispatch->prefixes, list, .now = now};

	if (!model->policy || !model->policy->n_prefill_selector ||
	    !dispatch->endpoint->candidate.layout || !dispatch->prefixes ||
	    !dispatch->prefixes->count)
		return (struct split_plan){0};
	list_replicas(cluster, dispatch, model, &routing, list);
	if (!routing.serving)
		return (struct split_plan){0};
	return plan(&routing, &dispatch->endpoint->candidate, list[route_by_time(&routing).index]);
}

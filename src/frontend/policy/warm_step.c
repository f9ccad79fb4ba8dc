#include "frontend/policy/warm_step.h"
#include "base/words.h"
#include "frontend/policy/access.h"
#include "frontend/policy/copy_target.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/roles.h"

#include <limits.h>
#include <sys/param.h>

#define FIRST_RETRY (SECOND / 2)
#define MAX_RETRY (5 * MINUTE)
#define MAX_DOUBLINGS 16

/* What counts against a source, the worst last. A better one that is busy is waited for. */
enum drawback {
	NEEDS_RELAY = 1,
	HAS_SENT_ENOUGH = 2,
	FAILED_LAST = 4,
};

struct source_list {
	const struct node **items;
	size_t count;
	bool spares_first; /* the node that computed the prefix */
};

bool warm_chooses(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                  const struct node *node)
{
	return access_allows_node(tenant_by_id(&cluster->tenants, prefix->tenant_id), node) &&
	       warm_selects(prefix, cluster_model(cluster, prefix->model), node);
}

bool warm_is_of_use(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                    const struct node *node)
{
	return warm_chooses(cluster, prefix, node) &&
	       warm_state_on(prefix, node) != WARM_OTHER_LAYOUT;
}

static uint32_t layout_of(const struct replica_endpoint *endpoint)
{
	return endpoint->replica && endpoint->replica->load ? endpoint->replica->load->layout : 0;
}

static size_t count_readers(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                            uint32_t layout)
{
	size_t count = 0;

	ENDPOINTS_EACH (endpoint, cluster, prefix->spec_digest)
		count += endpoint->ready && layout_of(endpoint) == layout &&
		         warm_chooses(cluster, prefix, endpoint->node);
	return count;
}

struct prefiller_rank {
	const struct replica_endpoint *endpoint;
	size_t readers; /* chosen nodes whose engines can use its blocks */
	bool prefills, is_chosen;
	double token_time; /* with what it is doing already */
};

static bool is_better_prefiller(const struct prefiller_rank *a, const struct prefiller_rank *b)
{
	if (a->readers != b->readers)
		return a->readers > b->readers;
	if (a->prefills != b->prefills)
		return a->prefills;
	/* With no chosen node loaded, or another kind of engine, this is the best sign of a layout.
	 */
	if (a->is_chosen != b->is_chosen && !layout_of(a->endpoint))
		return a->is_chosen;
	return a->token_time < b->token_time;
}

const struct node *warm_choose_prefiller(const struct cluster *cluster,
                                         const Kvy__WarmPrefix *prefix)
{
	const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, prefix->tenant_id);
	const Kvy__Model *model = cluster_model(cluster, prefix->model);
	struct prefiller_rank best = {0}, last = {0};

	ENDPOINTS_EACH (endpoint, cluster, prefix->spec_digest) {
		const struct node *node = endpoint->node;
		const struct candidate *candidate = &endpoint->candidate;

		if (!endpoint->ready || !node_is_active(node) || !node->heartbeat->warm ||
		    !access_allows_node(tenant, node) ||
		    endpoint->replica->health == KVY__REPLICA__HEALTH__SILENT)
			continue;
		if (!last.endpoint || layout_of(last.endpoint) != layout_of(endpoint))
			last.readers = count_readers(cluster, prefix, layout_of(endpoint));
		last = (struct prefiller_rank){
			endpoint, last.readers, node_may_prefill(node, model),
			warm_chooses(cluster, prefix, node),
			candidate->token_time * (1 + candidate_requests(candidate))};
		if (!best.endpoint || is_better_prefiller(&last, &best))
			best = last;
	}
	return best.endpoint ? best.endpoint->node : NULL;
}

/* One that is not kept ends with the command, and so with the frontend that serves that. */
enum warm_duty warm_record_duty(const struct cluster *cluster, const struct record *record,
                                kvy_time now, int64_t unix_time)
{
	const Kvy__WarmPrefix *prefix = record->value;
	bool is_own = strcmp(prefix->owner, cluster->name) == 0;

	if (record->writing || !cluster->connected || cluster->trouble ||
	    (!is_own && !cluster_frontend_is_dead(cluster, prefix->owner, now)))
		return WARM_LEAVE;
	if (unix_time >= prefix->expires || warm_validity(cluster, prefix) == WARM_VOID)
		return WARM_REMOVE;
	return is_own ? WARM_LEAVE : prefix->kept ? WARM_ADOPT : WARM_REMOVE;
}

static struct warm_attempts *find_attempts(const struct warm_history *history,
                                           const struct node *target)
{
	struct warm_attempts *attempts;

	HASH_FIND_PTR(history->attempts, &target, attempts);
	return attempts;
}

const struct warm_attempts *warm_attempts_on(const struct warm_history *history,
                                             const struct node *node)
{
	const struct warm_attempts *attempts = find_attempts(history, node);

	return attempts && attempts->boot == node->heartbeat->boot ? attempts : NULL;
}

static bool has_port(const struct node *node)
{
	return *node->heartbeat->data_url;
}

static bool is_first(const Kvy__WarmPrefix *prefix, const struct node *node)
{
	return strcmp(prefix->first_node, node->name) == 0;
}

/* The nodes that hold it, or are being sent it. */
static struct source_list list_sources(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                                       const struct warm_history *history)
{
	const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, prefix->tenant_id);
	struct source_list list = {
		.items = xcalloc(HASH_COUNT(cluster->nodes) + 1, sizeof(*list.items))};
	size_t other_holders = 0;

	NODES_EACH (node, cluster) {
		const struct warm_attempts *attempts = warm_attempts_on(history, node);

		if ((warm_is_held_on(prefix, node) || (attempts && attempts->is_under_way)) &&
		    access_allows_node(tenant, node))
			list.items[list.count++] = node;
		other_holders += warm_is_held_on(prefix, node) && !is_first(prefix, node);
	}
	/* The holders tell it too, for a history that began after the first copies. */
	list.spares_first = MAX(history->first_node_sends, other_holders) >= WARM_FIRST_NODE_SENDS;
	return list;
}

static bool is_free_source(const Kvy__WarmPrefix *prefix, const struct warm_traffic *traffic,
                           const struct node *node)
{
	return !traffic->sends[node->number] && warm_is_held_on(prefix, node);
}

static unsigned drawbacks_of(const Kvy__WarmPrefix *prefix, bool spares_first,
                             const struct warm_attempts *attempts, const struct node *source)
{
	bool has_sent_enough = spares_first && is_first(prefix, source);

	return (has_port(source) ? 0 : NEEDS_RELAY) | (has_sent_enough ? HAS_SENT_ENOUGH : 0) |
	       (attempts && attempts->failures && attempts->source == source ? FAILED_LAST : 0);
}

static const struct node *choose_source(const Kvy__WarmPrefix *prefix,
                                        const struct warm_history *history,
                                        const struct warm_traffic *traffic,
                                        struct source_list sources, const struct node *target)
{
	const struct warm_attempts *attempts = warm_attempts_on(history, target);
	const struct node *best = NULL;
	unsigned least = UINT_MAX;

	for (size_t i = 0; i < sources.count; i++) {
		const struct node *source = sources.items[i];
		unsigned drawbacks = drawbacks_of(prefix, sources.spares_first, attempts, source);

		if (drawbacks < least) {
			least = drawbacks;
			best = NULL;
		}
		if (drawbacks == least && is_free_source(prefix, traffic, source) &&
		    (!best ||
		     count_shared_labels(source, target) > count_shared_labels(best, target)))
			best = source;
	}
	return best;
}

static bool is_due(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                   const struct warm_history *history, const struct node *node, kvy_time now)
{
	const struct warm_attempts *attempts = warm_attempts_on(history, node);

	return warm_state_on(prefix, node) == WARM_MISSING && warm_chooses(cluster, prefix, node) &&
	       (!attempts || now >= attempts->retry_at);
}

/* A target with an inbound port comes first, since it makes the better source afterwards. */
struct warm_copy warm_step(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                           const struct warm_history *history, const struct warm_traffic *traffic,
                           kvy_time now)
{
	struct source_list sources = list_sources(cluster, prefix, history);
	struct warm_copy best = {0};
	bool any_free = false;

	for (size_t i = 0; i < sources.count; i++)
		any_free |= is_free_source(prefix, traffic, sources.items[i]);
	NODES_EACH (node, cluster) {
		if (!any_free || (best.target && has_port(best.target)))
			break;
		if (traffic->receives[node->number] || (best.target && !has_port(node)) ||
		    !is_due(cluster, prefix, history, node, now))
			continue;
		const struct node *source = choose_source(prefix, history, traffic, sources, node);
		if (source)
			best = (struct warm_copy){source, node};
	}
	free(sources.items);
	return best;
}

void warm_begin_copy(const Kvy__WarmPrefix *prefix, struct warm_history *history,
                     struct warm_traffic *traffic, struct warm_copy copy)
{
	struct warm_attempts *attempts = find_attempts(history, copy.target);

	if (!attempts) {
		attempts = xcalloc(1, sizeof(*attempts));
		attempts->target = copy.target;
		HASH_ADD_PTR(history->attempts, target, attempts);
	}
	if (attempts->boot != copy.target->heartbeat->boot)
		attempts->most_blocks = attempts->failures = 0;
	attempts->boot = copy.target->heartbeat->boot;
	attempts->source = copy.source;
	attempts->is_under_way = true;
	history->first_node_sends += is_first(prefix, copy.source);
	traffic->sends[copy.source->number] = traffic->receives[copy.target->number] = true;
}

/* A copy that ran out of time on a slow link has not failed, as long as each gets further. */
void warm_end_copy(struct warm_history *history, struct warm_traffic *traffic,
                   const struct node *target, struct warm_outcome outcome, kvy_time now)
{
	struct warm_attempts *attempts = find_attempts(history, target);
	bool got_further = outcome.blocks > attempts->most_blocks;

	traffic->sends[attempts->source->number] = traffic->receives[target->number] = false;
	attempts->is_under_way = false;
	attempts->failures = outcome.error && !got_further ? attempts->failures + 1 : 0;
	attempts->most_blocks = outcome.error ? MAX(attempts->most_blocks, outcome.blocks) : 0;
	attempts->retry_at =
		now + MIN(FIRST_RETRY << MIN(attempts->failures, MAX_DOUBLINGS), MAX_RETRY);
	error_format(&attempts->error, "%s", outcome.error ? outcome.error : "");
}

void warm_history_finish(struct warm_history *history)
{
	struct warm_attempts *attempts, *next;

	TABLE_DRAIN (history->attempts, attempts, next)
		free(attempts);
	history->first_node_sends = 0;
}

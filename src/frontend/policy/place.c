#include "frontend/policy/place.h"
#include "base/words.h"
#include "frontend/policy/access.h"
#include "frontend/policy/features.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/hardware.h"
#include "frontend/policy/order.h"
#include "frontend/state/roles.h"

#include <sys/param.h>

/* Doubles with each failure in a row. */
#define FIRST_BACKOFF (10 * SECOND)
#define MAX_DOUBLINGS 6
#define MAX_REASONS 8
/* By when the load for which a replica was evicted has taken its room. */
#define FREED_ROOM_HOLD (5 * SECOND)

static bool is_backing_off(const struct job_status *status, const Kvy__Model *order,
                           const struct placement_request *request)
{
	const struct record *record = status->record;

	return status->state == JOB_FAILED && !request->insist && record->changed &&
	       job_has_failed(status->job, order->spec_digest) &&
	       !job_predates_update(record, request->model) &&
	       request->now - record->changed <
	               FIRST_BACKOFF << MIN(status->job->failures - 1, MAX_DOUBLINGS);
}

static bool is_pinned(const struct placement_request *request)
{
	return request->pinned && *request->pinned;
}

static bool is_eligible(const struct node *node, const struct placement_request *request)
{
	return access_allows_node(request->tenant, node) &&
	       (!is_pinned(request) || strcmp(request->pinned, node->name) == 0) &&
	       (!request->only_preferred || preference_matches(request->preferred, node)) &&
	       (!request->for_prefill ||
	        resources_match_prefill(node->heartbeat->resources, request->model->policy));
}

/* A count of the model's hosts looks at every node, so it is made once, and only if needed. */
enum cap {
	CAP_UNKNOWN,
	CAP_REACHED,
	CAP_FREE,
};

static bool is_capped(const struct cluster *cluster, const Kvy__Model *model, enum cap *cap)
{
	uint32_t max = model->policy->max_replicas;

	/* An update may need one more for a while. */
	if (*cap == CAP_UNKNOWN)
		*cap = max && fit_count_hosts(cluster, model) >= max + model_is_updating(model)
		               ? CAP_REACHED
		               : CAP_FREE;
	return *cap == CAP_REACHED;
}

/* Whether a replica there would be of use to the request. */
static bool suits_purpose(const struct node *node, const struct placement_request *request,
                          struct error *why)
{
	const Kvy__Model *model = request->model;

	if (request->for_prefill && !node_may_prefill(node, model))
		return fail(why, TOO_OLD_FOR, "--prefill-selector");
	if (!request->for_prefill && !is_pinned(request) && node_only_prefills(node, model))
		return fail(why, "only prefills for it");
	return node_has_feature(node, model_target(model).spec, request->feature) ||
	       fail(why, TOO_OLD_FOR, request->feature);
}

static enum placement_rank rank_optional(const struct node *node, const Kvy__Model *order,
                                         enum fit fit, kvy_time now, struct error *why)
{
	if (fit != FIT_NOW)
		return RANK_UNFIT;
	if (!fit_has_free_memory(node, order)) {
		error_format(why, "has too little memory that other programs leave free");
		return RANK_UNFIT;
	}
	return node->freed && now - node->freed < FREED_ROOM_HOLD ? RANK_SETTLING : RANK_COLD;
}

/* A measurement can be wrong about what a load needs, so it never rules a node out. */
static enum placement_rank rank_room(const struct cluster *cluster, struct placement *choice,
                                     const struct placement_request *request,
                                     const Kvy__Model *order, enum fit fit)
{
	struct eviction_claim claim = {request->urgent, is_pinned(request) ? request->tenant : NULL,
	                               .by_measurement = true};

	if (fit == FIT_NOW && fit_has_free_memory(choice->node, order))
		return RANK_COLD;
	choice->victim = fit_find_victim(cluster, choice->node, order, claim, request->now);
	if (choice->victim)
		return RANK_CROWDED;
	choice->lacks_free_memory = true;
	if (fit == FIT_NOW)
		return RANK_COLD;
	claim.by_measurement = false;
	choice->victim = fit_find_victim(cluster, choice->node, order, claim, request->now);
	return choice->victim ? RANK_CROWDED : RANK_BUSY;
}

static enum placement_rank rank_node(const struct cluster *cluster, struct placement *choice,
                                     const struct placement_request *request, enum cap *cap,
                                     struct error *why)
{
	const struct node *node = choice->node;
	const Kvy__Model *model = request->model;

	if (!node_is_active(node)) {
		error_format(why, node->online ? "is draining" : "is offline");
		return RANK_UNFIT;
	}
	if (!suits_purpose(node, request, why))
		return RANK_UNFIT;
	choice->job = job_status(cluster, node, model->spec->name);
	enum job_state job = choice->job.state;
	if (request->another && fit_hosts(cluster, node, model)) {
		error_format(why, "has it already");
		return RANK_UNFIT;
	}
	if (job == JOB_LOADING || job == JOB_WRITING)
		return RANK_LOADING;
	const Kvy__Model order = order_for(cluster, node, model);
	enum fit fit = fit_check(node, &order, why);
	if (fit == FIT_NEVER)
		return RANK_UNFIT;
	if (!node_only_prefills(node, model) && is_capped(cluster, model, cap) &&
	    !fit_hosts(cluster, node, model)) {
		error_format(why, "would pass the model's --max-replicas of %u",
		             model->policy->max_replicas);
		return RANK_UNFIT;
	}
	const Kvy__Replica *replica = node_replica(node, order.spec_digest);
	/* A crash is about to be recorded as a failed job. */
	if (job == JOB_UNLOADING || (job == JOB_NONE && replica && !replica_is_live(replica)))
		return RANK_SETTLING;
	if (is_backing_off(&choice->job, &order, request))
		return RANK_JUST_FAILED;
	return request->is_optional ? rank_optional(node, &order, fit, request->now, why)
	                            : rank_room(cluster, choice, request, &order, fit);
}

/* Lower is better. Each part outweighs all that follow it. */
static uint64_t cost_of(const struct placement *choice, const struct placement_request *request,
                        const struct hardware_speeds *speeds)
{
	const struct node *node = choice->node;
	const Kvy__Model *model = request->model;
	uint64_t cost = choice->rank > RANK_CROWDED ? 2 : choice->lacks_free_memory;

	cost = cost << 3 | choice->rank;
	cost = cost << 1 | (choice->job.job && *choice->job.job->error);
	cost = cost << 1 | !preference_matches(request->preferred, node);
	cost = cost << 1 | !node_has_model(node, model->spec->name);
	cost = cost << 8 | (MAX_SPEED_GRADE - hardware_grade(speeds, node));
	cost = cost << 1 | !node_holds_checkpoint(node, model_target(model).spec);
	return cost << 32 | node->heartbeat->n_replicas;
}

struct placement placement_choose(const struct cluster *cluster,
                                  const struct placement_request *request)
{
	struct placement best = {.rank = RANK_UNFIT};
	struct hardware_speeds speeds;
	uint64_t least = UINT64_MAX;
	enum cap cap = CAP_UNKNOWN;

	NODES_EACH (node, cluster) {
		struct placement next = {.node = node};

		if (!is_eligible(node, request) ||
		    (next.rank = rank_node(cluster, &next, request, &cap, NULL)) == RANK_UNFIT)
			continue;
		if (!best.node)
			hardware_speeds_init(&speeds, cluster, model_target(request->model));
		uint64_t cost = cost_of(&next, request, &speeds);
		if (!best.node || cost < least ||
		    (cost == least && strverscmp(node->name, best.node->name) < 0)) {
			best = next;
			least = cost;
		}
	}
	return best;
}

struct placement placement_on(const struct cluster *cluster, struct node *node,
                              const struct placement_request *request, struct error *why)
{
	struct placement choice = {.node = node};
	struct placement_request pinned = *request;

	pinned.pinned = node->name;
	choice.rank = rank_node(cluster, &choice, &pinned, &(enum cap){CAP_FREE}, why);
	return choice;
}

void placement_pursue(const struct cluster *cluster, const struct placement_request *request,
                      const struct placement *choice, struct actions *actions)
{
	const char *name = request->model->spec->name;

	if (choice->rank == RANK_COLD)
		actions_start_job(actions, choice->node, name, GOAL_LOAD, NULL);
	if (choice->rank != RANK_CROWDED)
		return;
	const char *victim = choice->victim->model;
	enum job_state job = job_status(cluster, choice->node, victim).state;
	if (job != JOB_UNLOADING && job != JOB_WRITING)
		actions_start_job(actions, choice->node, victim, GOAL_UNLOAD,
		                  xformat("evicting model %s from node %s to make room for %s",
		                          victim, choice->node->name, name));
}

void placement_explain(const struct cluster *cluster, const struct placement_request *request,
                       struct error *error)
{
	struct words reasons = {0};
	enum cap cap = CAP_UNKNOWN;
	size_t count = 0;

	NODES_EACH (node, cluster) {
		struct placement choice = {.node = node};
		struct error why = {"is about to have it"};

		if (!node_is_admitted(node) || !is_eligible(node, request) || ++count > MAX_REASONS)
			continue;
		enum placement_rank rank = rank_node(cluster, &choice, request, &cap, &why);
		words_add(
			&reasons,
			xformat("%s %s%s", node->name,
		                rank == RANK_JUST_FAILED ? "has just failed to load it"
		                                         : why.message,
		                rank == RANK_BUSY
		                        ? " (the models there are busy, or kept by --min-replicas)"
		                        : ""));
	}
	if (count > MAX_REASONS)
		words_add(&reasons,
		          xformat("and %zu more; see `kvyard node ls`", count - MAX_REASONS));
	char *text = words_join(reasons.items, reasons.count, "; ");
	if (!cluster->connected)
		error_format(error, NATS_LOST);
	else if (count == 0 && request->tenant && request->tenant->n_selector)
		error_format(error,
		             "no such node is online with the labels that tenant %s requires",
		             request->tenant->name);
	else if (count == 0 && request->for_prefill)
		error_format(error, "no node has the labels of the --prefill-selector of model %s",
		             request->model->spec->name);
	else if (count == 0)
		error_format(error, "%s is online; see `kvyard node ls`",
		             is_pinned(request) ? "no such node" : "no worker");
	else
		error_format(error, "no node can %s model %s: %s",
		             request->for_prefill ? "prefill for" : "run",
		             request->model->spec->name, text);
	free(text);
	words_finish(&reasons);
}

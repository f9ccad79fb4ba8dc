#include "frontend/policy/place.h"
#include "base/words.h"
#include "frontend/policy/access.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/order.h"

#include <sys/param.h>

/* Doubles with each failure in a row. */
#define FIRST_BACKOFF (10 * SECOND)
#define MAX_DOUBLINGS 6
#define MAX_REASONS 8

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

static bool is_eligible(const struct node *node, const struct placement_request *request)
{
	return access_allows_node(request->tenant, node) &&
	       (!request->pinned || !*request->pinned || strcmp(request->pinned, node->name) == 0);
}

static bool is_capped(const struct cluster *cluster, const Kvy__Model *model)
{
	uint32_t max = model->policy->max_replicas;

	/* An update may need one more for a while. */
	return max && fit_count_hosts(cluster, model) >= max + model_is_updating(model);
}

static enum placement_rank rank_node(const struct cluster *cluster, struct placement *choice,
                                     const struct placement_request *request, bool capped,
                                     struct error *why)
{
	const struct node *node = choice->node;
	const Kvy__Model *model = request->model;

	if (!node_is_active(node)) {
		error_format(why, node->online ? "is draining" : "is offline");
		return RANK_UNFIT;
	}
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
	if (capped && !fit_hosts(cluster, node, model)) {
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
	if (fit == FIT_NOW)
		return RANK_COLD;
	const struct eviction_claim claim = {
		request->urgent, request->pinned && *request->pinned ? request->tenant : NULL};
	choice->victim = fit_find_victim(cluster, node, &order, claim, request->now);
	return choice->victim ? RANK_CROWDED : RANK_BUSY;
}

/* Lower is better. Each part outweighs all that follow it. */
static uint64_t cost_of(const struct placement *choice, const Kvy__Model *model)
{
	const struct node *node = choice->node;
	uint64_t cost = choice->rank;

	cost = cost << 1 | (choice->job.job && *choice->job.job->error);
	cost = cost << 1 | !node_has_model(node, model->spec->name);
	cost = cost << 1 | !node_holds_checkpoint(node, model_target(model).spec);
	return cost << 32 | node->heartbeat->n_replicas;
}

struct placement placement_choose(const struct cluster *cluster,
                                  const struct placement_request *request)
{
	struct placement best = {.rank = RANK_UNFIT};
	uint64_t least = UINT64_MAX;
	bool capped = is_capped(cluster, request->model);

	NODES_EACH (node, cluster) {
		struct placement next = {.node = node};

		if (!is_eligible(node, request) ||
		    (next.rank = rank_node(cluster, &next, request, capped, NULL)) == RANK_UNFIT)
			continue;
		uint64_t cost = cost_of(&next, request->model);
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

	choice.rank = rank_node(cluster, &choice, request, false, why);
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
	bool capped = is_capped(cluster, request->model);
	size_t count = 0;

	NODES_EACH (node, cluster) {
		struct placement choice = {.node = node};
		struct error why = {"is about to have it"};

		if (!node_is_admitted(node) || !is_eligible(node, request) || ++count > MAX_REASONS)
			continue;
		enum placement_rank rank = rank_node(cluster, &choice, request, capped, &why);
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
	else if (count == 0)
		error_format(error, "%s is online; see `kvyard node ls`",
		             request->pinned && *request->pinned ? "no such node" : "no worker");
	else
		error_format(error, "no node can run model %s: %s", request->model->spec->name,
		             text);
	free(text);
	words_finish(&reasons);
}

#include "frontend/policy/place.h"
#include "base/log.h"
#include "base/words.h"
#include "frontend/control/job_run.h"
#include "frontend/policy/access.h"
#include "frontend/policy/fit.h"

#include <endian.h>

/* Doubles with each failure in a row. */
#define FIRST_BACKOFF (10 * SECOND)
#define MAX_DOUBLINGS 6
#define MAX_REASONS 8

static bool is_backing_off(const struct record *record, const Kvy__Model *model)
{
	const Kvy__Job *job = record->value;
	unsigned doublings = job->failures - 1 < MAX_DOUBLINGS ? job->failures - 1 : MAX_DOUBLINGS;

	return record->changed && bytes_equal(job->spec_digest, model->spec_digest) &&
	       clock_now() - record->changed < FIRST_BACKOFF << doublings;
}

static bool is_eligible(const struct node *node, const struct placement_request *request)
{
	return access_allows_node(request->tenant, node) &&
	       (!request->pinned || !*request->pinned || strcmp(request->pinned, node->name) == 0);
}

static bool is_capped(const struct frontend *frontend, const Kvy__Model *model)
{
	uint32_t max = model->policy->max_replicas;

	/* A rollover may need one more for a while. */
	return max && fit_count_hosts(frontend, model) >= max + (model->previous != NULL);
}

static enum placement_rank stand(struct placement *choice, const struct placement_request *request,
                                 bool capped, struct error *why)
{
	const struct node *node = choice->node;
	const Kvy__Model *model = request->model;
	enum job_state job = jobs_state(node, model->spec->name, &choice->job);

	if (!node->online || node->draining) {
		error_format(why, node->online ? "is draining" : "is offline");
		return RANK_UNFIT;
	}
	if (request->another && fit_hosts(node, model)) {
		error_format(why, "has it already");
		return RANK_UNFIT;
	}
	if (job == JOB_LOADING || job == JOB_WRITING)
		return RANK_LOADING;
	enum fit fit = fit_check(node, model, &choice->victim, why);
	if (fit == FIT_NEVER)
		return RANK_UNFIT;
	if (capped && !fit_hosts(node, model)) {
		error_format(why, "would pass the model's --max-replicas of %u",
		             model->policy->max_replicas);
		return RANK_UNFIT;
	}
	const Kvy__Replica *replica = node_replica(node, model->spec_digest);
	/* A crash is about to be recorded as a failed job. */
	if (job == JOB_UNLOADING || (job == JOB_NONE && replica && !replica_is_live(replica)))
		return RANK_SETTLING;
	if (job == JOB_FAILED && !request->insist && is_backing_off(choice->job, model))
		return RANK_JUST_FAILED;
	return fit == FIT_NOW ? RANK_COLD : fit == FIT_AFTER_EVICTION ? RANK_CROWDED : RANK_BUSY;
}

static bool holds_checkpoint(const struct node *node, const Kvy__ModelSpec *spec)
{
	uint64_t start;

	if (spec->revision.len != DIGEST_SIZE)
		return false;
	memcpy(&start, spec->revision.data, sizeof(start));
	for (size_t i = 0; i < node->heartbeat->n_checkpoints; i++)
		if (node->heartbeat->checkpoints[i] == be64toh(start))
			return true;
	return false;
}

/* Lower is better. Each part outweighs all that follow it. */
static uint64_t cost_of(const struct placement *choice, const Kvy__Model *model)
{
	const struct node *node = choice->node;
	const Kvy__Job *job = choice->job ? choice->job->value : NULL;
	uint64_t cost = choice->rank;

	cost = cost << 1 | (job && *job->error);
	cost = cost << 1 | !node_has_model(node, model->spec->name);
	cost = cost << 1 | !holds_checkpoint(node, model->spec);
	return cost << 32 | node->heartbeat->n_replicas;
}

struct placement placement_choose(const struct frontend *frontend,
                                  const struct placement_request *request)
{
	struct placement best = {.rank = RANK_UNFIT};
	uint64_t least = UINT64_MAX;
	bool capped = is_capped(frontend, request->model);
	struct error ignored;

	NODES_EACH (node, frontend) {
		struct placement next = {.node = node};

		if (!is_eligible(node, request) ||
		    (next.rank = stand(&next, request, capped, &ignored)) == RANK_UNFIT)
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

void placement_pursue(const struct placement_request *request, const struct placement *choice)
{
	const char *name = request->model->spec->name;

	if (choice->rank == RANK_COLD)
		jobs_request(choice->node, name, GOAL_LOAD);
	if (choice->rank != RANK_CROWDED)
		return;
	enum job_state job = jobs_state(choice->node, choice->victim->model, NULL);
	if (job == JOB_UNLOADING || job == JOB_WRITING)
		return;
	log_info("evicting model %s from node %s to make room for %s", choice->victim->model,
	         choice->node->name, name);
	jobs_request(choice->node, choice->victim->model, GOAL_UNLOAD);
}

void placement_explain(const struct frontend *frontend, const struct placement_request *request,
                       struct error *error)
{
	struct words reasons = {0};
	bool capped = is_capped(frontend, request->model);
	size_t count = 0;

	NODES_EACH (node, frontend) {
		struct placement choice = {.node = node};
		struct error why = {"is about to have it"};

		if (!is_eligible(node, request) || ++count > MAX_REASONS)
			continue;
		enum placement_rank rank = stand(&choice, request, capped, &why);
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
	if (!bus_is_connected(frontend->bus))
		error_format(error, "the frontend has lost its connection to NATS");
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

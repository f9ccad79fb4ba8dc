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

static bool is_eligible(const struct node *node, const struct wish *wish)
{
	return access_allows_node(wish->tenant, node) &&
	       (!wish->pinned || !*wish->pinned || strcmp(wish->pinned, node->name) == 0);
}

static bool is_capped(const struct frontend *frontend, const Kvy__Model *model)
{
	uint32_t max = model->policy->max_replicas;

	/* A rollover may need one more for a while. */
	return max && fit_count_hosts(frontend, model) >= max + (model->previous != NULL);
}

static enum standing stand(struct choice *choice, const struct wish *wish, bool capped,
                           struct error *why)
{
	const struct node *node = choice->node;
	const Kvy__Model *model = wish->model;
	enum job_state job = jobs_state(node, model->spec->name, &choice->job);

	if (!node->online || node->draining) {
		error_format(why, node->online ? "is draining" : "is offline");
		return STANDING_UNFIT;
	}
	if (wish->another && fit_hosts(node, model)) {
		error_format(why, "has it already");
		return STANDING_UNFIT;
	}
	if (job == JOB_LOADING || job == JOB_WRITING)
		return STANDING_LOADING;
	enum fit fit = fit_check(node, model, &choice->victim, why);
	if (fit == FIT_NEVER)
		return STANDING_UNFIT;
	if (capped && !fit_hosts(node, model)) {
		error_format(why, "would pass the model's --max-replicas of %u",
		             model->policy->max_replicas);
		return STANDING_UNFIT;
	}
	const Kvy__Replica *replica = node_replica(node, model->spec_digest);
	/* A crash is about to be recorded as a failed job. */
	if (job == JOB_UNLOADING || (job == JOB_NONE && replica && !replica_is_live(replica)))
		return STANDING_SETTLING;
	if (job == JOB_FAILED && !wish->insist && is_backing_off(choice->job, model))
		return STANDING_JUST_FAILED;
	return fit == FIT_NOW              ? STANDING_COLD
	       : fit == FIT_AFTER_EVICTION ? STANDING_CROWDED
	                                   : STANDING_BUSY;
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
static uint64_t cost_of(const struct choice *choice, const Kvy__Model *model)
{
	const struct node *node = choice->node;
	const Kvy__Job *job = choice->job ? choice->job->value : NULL;
	uint64_t cost = choice->standing;

	cost = cost << 1 | (job && *job->error);
	cost = cost << 1 | !node_has_model(node, model->spec->name);
	cost = cost << 1 | !holds_checkpoint(node, model->spec);
	return cost << 32 | node->heartbeat->n_replicas;
}

struct choice placement_choose(const struct frontend *frontend, const struct wish *wish)
{
	struct choice best = {.standing = STANDING_UNFIT};
	uint64_t least = UINT64_MAX;
	bool capped = is_capped(frontend, wish->model);
	struct error ignored;

	NODES_EACH (node, frontend) {
		struct choice next = {.node = node};

		if (!is_eligible(node, wish) ||
		    (next.standing = stand(&next, wish, capped, &ignored)) == STANDING_UNFIT)
			continue;
		uint64_t cost = cost_of(&next, wish->model);
		if (!best.node || cost < least ||
		    (cost == least && strverscmp(node->name, best.node->name) < 0)) {
			best = next;
			least = cost;
		}
	}
	return best;
}

void placement_pursue(const struct wish *wish, const struct choice *choice)
{
	const char *name = wish->model->spec->name;

	if (choice->standing == STANDING_COLD)
		jobs_request(choice->node, name, GOAL_LOAD);
	if (choice->standing != STANDING_CROWDED)
		return;
	enum job_state job = jobs_state(choice->node, choice->victim->model, NULL);
	if (job == JOB_UNLOADING || job == JOB_WRITING)
		return;
	log_info("evicting model %s from node %s to make room for %s", choice->victim->model,
	         choice->node->name, name);
	jobs_request(choice->node, choice->victim->model, GOAL_UNLOAD);
}

void placement_explain(const struct frontend *frontend, const struct wish *wish,
                       struct error *error)
{
	struct words reasons = {0};
	bool capped = is_capped(frontend, wish->model);
	size_t count = 0;

	NODES_EACH (node, frontend) {
		struct choice choice = {.node = node};
		struct error why = {"is about to have it"};

		if (!is_eligible(node, wish) || ++count > MAX_REASONS)
			continue;
		enum standing standing = stand(&choice, wish, capped, &why);
		words_add(
			&reasons,
			xformat("%s %s%s", node->name,
		                standing == STANDING_JUST_FAILED ? "has just failed to load it"
		                                                 : why.message,
		                standing == STANDING_BUSY
		                        ? " (the models there are busy, or kept by --min-replicas)"
		                        : ""));
	}
	if (count > MAX_REASONS)
		words_add(&reasons,
		          xformat("and %zu more; see `kvyard node ls`", count - MAX_REASONS));
	char *text = words_join(reasons.items, reasons.count, "; ");
	if (!bus_is_connected(frontend->bus))
		error_format(error, "the frontend has lost its connection to NATS");
	else if (count == 0 && wish->tenant && wish->tenant->n_selector)
		error_format(error,
		             "no such node is online with the labels that tenant %s requires",
		             wish->tenant->name);
	else if (count == 0)
		error_format(error, "%s is online; see `kvyard node ls`",
		             wish->pinned && *wish->pinned ? "no such node" : "no worker");
	else
		error_format(error, "no node can run model %s: %s", wish->model->spec->name, text);
	free(text);
	words_finish(&reasons);
}

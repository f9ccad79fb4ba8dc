#include "frontend/policy/update.h"
#include "base/message.h"
#include "base/words.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/place.h"
#include "frontend/state/roles.h"

#include <sys/param.h>

/* A silent node's old replica keeps an update open this long, so that it is replaced with care. */
#define ABSENCE_GRACE (10 * MINUTE)
/* For room on a node, and for a node that fell silent while its replica was being replaced. */
#define STUCK_TIMEOUT MINUTE
/* The frontend that listed a node saw room there, and its job may take this long to show. */
#define JOB_DELAY SECOND

struct update_pass {
	const struct cluster *cluster;
	const Kvy__Model *model;
	const char *name;
	kvy_time now;
	bool is_overdue; /* the record has not changed for STUCK_TIMEOUT */
	bool is_fresh;   /* it has changed within JOB_DELAY */
	struct actions *actions;

	size_t updated; /* nodes that serve the new revision, and may keep it */
	size_t serving; /* those that serve any revision, and are not being replaced */
	bool pending;   /* a load that stops no replica is under way */

	struct words replacing;
	bool replacing_changed;
	struct error halt; /* empty unless the update must halt */
};

bool update_counts_on(const struct node *node, kvy_time now)
{
	return node->online || (node_is_admitted(node) && !node->heartbeat->leaving &&
	                        now - node->heard < ABSENCE_GRACE);
}

static bool is_outdated(const struct node *node, const Kvy__Model *model)
{
	return !node->draining && node_other_replica(node, model->spec->name, model->spec_digest);
}

bool update_is_busy(const struct cluster *cluster, const Kvy__Model *model)
{
	if (!model_is_updating(model))
		return false;
	NODES_EACH (node, cluster)
		if (node->online && is_outdated(node, model))
			return true;
	return model->n_replacing > 0;
}

/* Whether a node that has lately fallen silent may come back with an old replica. */
static bool awaits_absent(const struct cluster *cluster, const Kvy__Model *model, kvy_time now)
{
	NODES_EACH (node, cluster)
		if (!node->online && update_counts_on(node, now) && is_outdated(node, model))
			return true;
	return false;
}

static struct placement_request request_of(const struct update_pass *pass)
{
	return (struct placement_request){.model = pass->model, .now = pass->now};
}

static void survey(struct update_pass *pass)
{
	const Kvy__Model *model = pass->model;

	NODES_EACH (node, pass->cluster) {
		const struct job_status job = job_status(pass->cluster, node, pass->name);
		bool is_replacing = model_is_replacing(model, node->name);

		if (job_has_failed(job.job, model->spec_digest) &&
		    !job_predates_update(job.record, model))
			error_format(&pass->halt, "%s", job.job->error);
		if (!node_is_active(node) || job.state == JOB_UNLOADING)
			continue;
		pass->pending |=
			!is_replacing && (job.state == JOB_LOADING || job.state == JOB_WRITING);
		if (!node_may_serve(node, model))
			continue;
		pass->updated += node_serves(node, model->spec_digest);
		pass->serving += !is_replacing && node_ready_replica(node, model);
	}
}

static bool is_idle(const struct job_status *job)
{
	return job->state == JOB_NONE || job->state == JOB_FAILED;
}

/* Sees a node of `replacing` through to a ready replica. False once it need not be listed. */
static bool follow_replacement(struct update_pass *pass, const char *name)
{
	struct node *node = cluster_node(pass->cluster, name);
	struct placement_request request = request_of(pass);
	struct error why;

	if (!cluster_member(pass->cluster, name))
		return false;
	if (!node || !node->online) {
		if (pass->now - MAX(node ? node->heard : 0, pass->cluster->listening_since) >
		    STUCK_TIMEOUT)
			error_format(&pass->halt,
			             "node %s went offline while its replica was being replaced",
			             name);
		return true;
	}
	const struct job_status job = job_status(pass->cluster, node, pass->name);
	if (!is_idle(&job))
		return job.state != JOB_UNLOADING;
	if (node_serves(node, pass->model->spec_digest))
		return false;
	if (!job.is_reported)
		return true;
	/* A list that an earlier update has left may be longer than this one allows. */
	if ((model_is_halted(pass->model) ||
	     pass->model->n_replacing > model_max_unavailable(pass->model)) &&
	    node_ready_replica(node, pass->model))
		return false;
	request.urgent = true;
	struct placement choice = placement_on(pass->cluster, node, &request, &why);
	placement_pursue(pass->cluster, &request, &choice, pass->actions);
	return choice.rank <= RANK_CROWDED || pass->is_fresh;
}

static void follow_replacements(struct update_pass *pass)
{
	for (size_t i = 0; i < pass->model->n_replacing; i++) {
		const char *name = pass->model->replacing[i];

		if (follow_replacement(pass, name))
			words_add(&pass->replacing, xstrdup(name));
		else
			pass->replacing_changed = true;
	}
}

/* Whether the node has an old replica that no job or replacement is dealing with. */
static bool awaits_turn(const struct update_pass *pass, const struct node *node)
{
	if (!node->online || !is_outdated(node, pass->model) ||
	    model_is_replacing(pass->model, node->name))
		return false;
	const struct job_status job = job_status(pass->cluster, node, pass->name);
	return is_idle(&job) && job.is_reported;
}

/* Whether the policy has no place for a new replica on this node. */
static bool is_surplus(const struct update_pass *pass, const struct node *node)
{
	uint32_t max = pass->model->policy->max_replicas;

	return !fit_is_selected(node, pass->model) ||
	       (max && pass->updated >= max && node_may_serve(node, pass->model) &&
	        !node_runs(node, pass->model->spec_digest));
}

/* Starts a replica on a node that has none. False if there is no such node. */
static bool surge(struct update_pass *pass)
{
	struct placement_request request = request_of(pass);

	request.another = true;
	struct placement choice = placement_choose(pass->cluster, &request);
	placement_pursue(pass->cluster, &request, &choice, pass->actions);
	pass->pending |= choice.rank <= RANK_CROWDED;
	return choice.rank <= RANK_CROWDED;
}

static void give_up_if_overdue(struct update_pass *pass, const char *node, const char *why)
{
	if (pass->is_overdue && !pass->pending && pass->replacing.count == 0)
		error_format(&pass->halt, "node %s %s", node, why);
}

/* The steps that leave no node without the model. */
static void update_beside(struct update_pass *pass, struct node *node)
{
	const struct placement_request request = request_of(pass);
	struct error why;

	if (is_surplus(pass, node)) {
		if (pass->updated > 0)
			actions_start_job(pass->actions, node, pass->name, GOAL_UNLOAD, NULL);
		return;
	}
	struct placement choice = placement_on(pass->cluster, node, &request, &why);
	if (choice.rank == RANK_UNFIT)
		error_format(&pass->halt, "node %s cannot run the new revision: it %s", node->name,
		             why.message);
	placement_pursue(pass->cluster, &request, &choice, pass->actions);
	pass->pending |= choice.rank <= RANK_CROWDED;
}

static bool fits_in_place(const struct update_pass *pass, struct node *node, struct error *why)
{
	struct placement_request request = request_of(pass);
	Kvy__Model alone = *pass->model;

	alone.previous = NULL;
	request.model = &alone;
	request.insist = request.urgent = true;
	return placement_on(pass->cluster, node, &request, why).rank <= RANK_CROWDED;
}

/* No request needs the old replica, so it takes no turn. Scaling then loads the new revision. */
static void update_prefiller(struct update_pass *pass, struct node *node)
{
	const struct placement_request request = request_of(pass);
	bool may_be_needed = pass->updated == 0 &&
	                     (pass->serving > 0 || pass->pending || pass->replacing.count > 0);

	if (!may_be_needed && placement_on(pass->cluster, node, &request, NULL).rank == RANK_BUSY)
		actions_start_job(pass->actions, node, pass->name, GOAL_UNLOAD, NULL);
}

/* For a node that has no room for both revisions, or that the new selector leaves out. */
static void update_in_place(struct update_pass *pass, struct node *node)
{
	const struct placement_request request = request_of(pass);
	uint32_t limit = model_max_unavailable(pass->model);
	struct error why;

	/* A load that risks nothing proves the revision first. */
	if (pass->updated == 0 && pass->pending)
		return;
	if (is_surplus(pass, node)) {
		if (pass->updated == 0 && pass->serving == 0 && pass->replacing.count == 0 &&
		    !surge(pass))
			give_up_if_overdue(
				pass, node->name,
				"is outside the selector, and no node inside it has room");
		return;
	}
	if (placement_on(pass->cluster, node, &request, &why).rank != RANK_BUSY ||
	    (limit > 0 && pass->replacing.count >= limit) ||
	    (pass->serving <= 1 && pass->updated == 0 && surge(pass)))
		return;
	if (limit == 0 && !pass->pending) {
		error_format(&pass->halt,
		             "node %s has no room for both revisions, and --max-unavailable is 0",
		             node->name);
	} else if (limit > 0 && fits_in_place(pass, node, &why)) {
		words_add(&pass->replacing, xstrdup(node->name));
		pass->replacing_changed = true;
		pass->serving -= pass->serving > 0;
	} else {
		give_up_if_overdue(pass, node->name, why.message);
	}
}

/* A halt leaves old replicas alone, but for a node's second one and those that are not wanted. */
static void tidy_halted(struct update_pass *pass, const struct node *node)
{
	const Kvy__Model *model = pass->model;
	const struct job_status job = job_status(pass->cluster, node, pass->name);

	if (!node->online || !is_idle(&job) || !job.is_reported ||
	    model_is_replacing(model, node->name))
		return;
	if (!fit_is_selected(node, model) && is_outdated(node, model) && pass->serving > 0) {
		actions_start_job(pass->actions, node, pass->name, GOAL_UNLOAD, NULL);
		return;
	}
	const Kvy__Replica *ready = node_ready_replica(node, model);
	bool stalled = fit_is_selected(node, model) && !node_serves(node, model->spec_digest) &&
	               node_runs(node, model->spec_digest) && job.state == JOB_FAILED;
	if (stalled ||
	    (ready && !node->draining && node_other_replica(node, pass->name, ready->spec_digest)))
		actions_start_job(pass->actions, node, pass->name, ready ? GOAL_LOAD : GOAL_UNLOAD,
		                  NULL);
}

static void finish(const struct update_pass *pass)
{
	Kvy__Model model = KVY__MODEL__INIT;
	Kvy__Revision before = KVY__REVISION__INIT;

	before.spec = pass->model->previous;
	before.spec_digest = pass->model->previous_digest;
	model.spec = pass->model->spec;
	model.spec_digest = pass->model->spec_digest;
	model.created = pass->model->created;
	model.policy = pass->model->policy;
	model.rollback = &before;
	actions_write_model(pass->actions, &model,
	                    xformat("the update of model %s is complete", pass->name));
}

static void advance(struct update_pass *pass)
{
	follow_replacements(pass);
	if (model_is_halted(pass->model)) {
		NODES_EACH (node, pass->cluster)
			tidy_halted(pass, node);
		return;
	}
	NODES_EACH (node, pass->cluster)
		if (awaits_turn(pass, node))
			update_beside(pass, node);
	NODES_EACH (node, pass->cluster) {
		if (*pass->halt.message || !awaits_turn(pass, node))
			continue;
		if (node_only_prefills(node, pass->model))
			update_prefiller(pass, node);
		else
			update_in_place(pass, node);
	}
}

void update_plan(const struct cluster *cluster, const struct record *record, kvy_time now,
                 struct actions *actions)
{
	const Kvy__Model *model = record->value;
	struct update_pass pass = {
		.cluster = cluster,
		.model = model,
		.name = model->spec->name,
		.now = now,
		.is_overdue = now - MAX(record->changed, cluster->listening_since) > STUCK_TIMEOUT,
		.is_fresh = now - record->changed < JOB_DELAY,
		.actions = actions};
	Kvy__Model next = *model;

	survey(&pass);
	if (model_is_halted(model) || !*pass.halt.message)
		advance(&pass);
	if (model_is_updating(model) && *pass.halt.message) {
		next.halted = pass.halt.message;
		actions_write_model(actions, &next,
		                    xformat("the update of model %s has halted: %s", pass.name,
		                            pass.halt.message));
	} else if (pass.replacing_changed) {
		next.replacing = pass.replacing.items;
		next.n_replacing = pass.replacing.count;
		actions_write_model(actions, &next, NULL);
	} else if (model_is_updating(model) && !pass.pending && !update_is_busy(cluster, model)) {
		next.reached = true;
		if (!awaits_absent(cluster, model, now))
			finish(&pass);
		else if (!model->reached)
			actions_write_model(actions, &next, NULL);
	}
	words_finish(&pass.replacing);
}

#include "frontend/policy/scale.h"
#include "base/message.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/place.h"
#include "frontend/policy/prefillers.h"
#include "frontend/policy/update.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/roles.h"

#include <sys/param.h>

struct replica_tally {
	size_t hosts;
	size_t ready, saturated, silent;
	bool awaited;            /* a silent replica has requests */
	const struct node *kept; /* never the idlest; or NULL */
	const struct node *idlest;
	uint64_t idle_ms;
};

static void tally_ready(struct replica_tally *tally, const struct node *node,
                        const Kvy__Replica *replica, kvy_time now)
{
	const struct replica_endpoint *endpoint = node_endpoint(node, replica);
	bool silent = replica->health == KVY__REPLICA__HEALTH__SILENT;

	tally->ready++;
	tally->saturated += replica->saturated_ms > SATURATION_MS ||
	                    (endpoint->backlog_since &&
	                     now - endpoint->backlog_since > SATURATION_MS * MILLISECOND);
	tally->silent += silent;
	tally->awaited |= silent && replica->load && replica->load->requests;
	if (node != tally->kept && (!tally->idlest || replica->idle_ms > tally->idle_ms)) {
		tally->idlest = node;
		tally->idle_ms = replica->idle_ms;
	}
}

/* One stand-in for silent replicas is enough: a request may be what silences them. */
static bool needs_more(const struct replica_tally *tally, const Kvy__Policy *policy)
{
	return tally->hosts < policy->min_replicas ||
	       (tally->hosts > 0 && tally->saturated == tally->hosts &&
	        tally->hosts < policy->max_replicas) ||
	       (tally->awaited && tally->silent == tally->hosts &&
	        tally->hosts <= MAX(policy->min_replicas, 1));
}

/* A load may yet fail, so only ready replicas make another one spare. */
static bool needs_fewer(const struct replica_tally *tally, const Kvy__Policy *policy)
{
	return tally->idlest && ((policy->max_replicas && tally->ready > policy->max_replicas) ||
	                         (policy->idle_ms && tally->idle_ms >= policy->idle_ms &&
	                          tally->ready > policy->min_replicas));
}

/* By the model's own replicas alone, so that a settled model costs no look at jobs or nodes. */
static bool may_need_scaling(const struct cluster *cluster, const Kvy__Model *model, kvy_time now)
{
	struct replica_tally tally = {0};

	ENDPOINTS_EACH (endpoint, cluster, model->spec_digest) {
		if (!endpoint->replica || !replica_is_live(endpoint->replica) ||
		    !node_is_active(endpoint->node) || node_only_prefills(endpoint->node, model))
			continue;
		tally.hosts++;
		if (endpoint->ready)
			tally_ready(&tally, endpoint->node, endpoint->replica, now);
	}
	if (policy_wants_all(model->policy))
		return tally.hosts < model_min_replicas(cluster, model);
	return needs_more(&tally, model->policy) || needs_fewer(&tally, model->policy);
}

static void keep_count(const struct cluster *cluster, const Kvy__Model *model, bool may_shrink,
                       kvy_time now, struct actions *actions)
{
	const char *name = model->spec->name;
	struct replica_tally tally = {.kept = prefillers_find_last(cluster, model)};

	NODES_EACH (node, cluster) {
		const struct job_status job = job_status(cluster, node, name);
		const Kvy__Replica *replica = node_ready_replica(node, model);

		if (job.state == JOB_WRITING)
			return;
		if (node_only_prefills(node, model) || !fit_hosts(cluster, node, model))
			continue;
		tally.hosts++;
		/* A replica that has just been unloaded may still be in the last heartbeat. */
		may_shrink &= job.is_reported;
		if (replica && job.state != JOB_LOADING)
			tally_ready(&tally, node, replica, now);
	}
	if (needs_more(&tally, model->policy)) {
		const struct placement_request request = {.model = model,
		                                          .now = now,
		                                          .another = true,
		                                          .urgent = tally.hosts <
		                                                    model->policy->min_replicas};
		struct placement choice = placement_choose(cluster, &request);

		placement_pursue(cluster, &request, &choice, actions);
	} else if (may_shrink && needs_fewer(&tally, model->policy)) {
		actions_start_job(
			actions, tally.idlest, name, GOAL_UNLOAD,
			xformat("scaling model %s down on node %s", name, tally.idlest->name));
	}
}

/* A load job stops every replica of the model but the one that it is for. */
static bool should_load_over(const struct cluster *cluster, struct node *node,
                             const Kvy__Replica *stray, const Kvy__Model *model, kvy_time now)
{
	const struct placement_request request = {.model = model, .now = now, .pinned = node->name};

	return node_runs(node, model->spec_digest) ||
	       (replica_is_live(stray) && placement_choose(cluster, &request).rank == RANK_COLD);
}

/* A revision that was still loading when the next update began is not in the model's record. */
static bool is_left_to_update(const struct node *node, const Kvy__Replica *replica,
                              const Kvy__Model *model)
{
	/* With no job, nobody may be left to send it its files. */
	bool can_serve = model_has_revision(model, replica->spec_digest) &&
	                 replica->phase != KVY__REPLICA__PHASE__STAGING;

	return model->previous &&
	       (can_serve || !replica_is_live(replica) || node_ready_replica(node, model));
}

/* Replaces or unloads a replica that has crashed, or whose model has changed, gone or moved. */
static void review_replica(const struct cluster *cluster, struct node *node,
                           const Kvy__Replica *replica, const Kvy__Model *model, kvy_time now,
                           struct actions *actions)
{
	const struct job_status job = job_status(cluster, node, replica->model);

	if ((job.state != JOB_NONE && job.state != JOB_FAILED) || !job.is_reported)
		return;
	if (!model) {
		actions_start_job(actions, node, replica->model, GOAL_UNLOAD, NULL);
		return;
	}
	bool is_current = bytes_equal(replica->spec_digest, model->spec_digest);
	if (is_current && !fit_is_selected(node, model)) {
		actions_start_job(actions, node, replica->model, GOAL_UNLOAD, NULL);
	} else if (is_current && !model->previous && job.state == JOB_NONE &&
	           replica->phase == KVY__REPLICA__PHASE__STAGING) {
		actions_start_job(actions, node, replica->model, GOAL_LOAD, NULL);
	} else if (is_current || is_left_to_update(node, replica, model)) {
		if (job.state == JOB_NONE && replica->phase == KVY__REPLICA__PHASE__FAILED &&
		    (is_current ||
		     bytes_equal(replica->spec_digest, model_target(model).spec_digest)))
			actions_record_crash(actions, node, replica);
	} else {
		actions_start_job(actions, node, replica->model,
		                  should_load_over(cluster, node, replica, model, now)
		                          ? GOAL_LOAD
		                          : GOAL_UNLOAD,
		                  NULL);
	}
}

/* One look at the model clears every healthy replica of its current spec. */
static void review_replica_set(const struct cluster *cluster, const struct replica_set *set,
                               kvy_time now, struct actions *actions)
{
	const Kvy__Model *model = NULL;

	for (const struct replica_endpoint *endpoint = set->endpoints; endpoint;
	     endpoint = endpoint->next) {
		const Kvy__Replica *replica = endpoint->replica;

		if (!replica || !endpoint->node->online)
			continue;
		if (!model)
			model = cluster_model(cluster, replica->model);
		if (!model || !bytes_equal(replica->spec_digest, model->spec_digest) ||
		    replica->phase == KVY__REPLICA__PHASE__FAILED ||
		    replica->phase == KVY__REPLICA__PHASE__STAGING ||
		    !fit_is_selected(endpoint->node, model))
			review_replica(cluster, endpoint->node, replica, model, now, actions);
	}
}

void scale_plan(const struct cluster *cluster, kvy_time now, struct actions *actions)
{
	if (!cluster->connected || cluster->trouble)
		return;
	for (const struct replica_set *set = cluster->replica_sets; set; set = set->hh.next)
		review_replica_set(cluster, set, now, actions);
	if (!cluster_is_known(cluster, now))
		return;
	RECORDS_EACH (record, cluster->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;
		size_t planned = actions->count;

		if (record->writing)
			continue;
		if (model->previous)
			update_plan(cluster, record, now, actions);
		if (actions->count == planned &&
		    (model->previous || may_need_scaling(cluster, model, now)))
			keep_count(cluster, model, !update_is_busy(cluster, model), now, actions);
		if (actions->count == planned && !update_is_busy(cluster, model))
			prefillers_plan(cluster, model, now, actions);
	}
}

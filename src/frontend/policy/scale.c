#include "frontend/policy/scale.h"
#include "base/log.h"
#include "frontend/control/job_run.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/place.h"
#include "frontend/state/replica_set.h"

#define SATURATION_MS 2000

/* An engine that is restarting, or on a node that is silent for now, may well serve again. */
static bool may_serve(const struct frontend *frontend, ProtobufCBinaryData spec_digest)
{
	ENDPOINTS_EACH(endpoint, frontend, spec_digest)
	if (endpoint->replica && replica_is_live(endpoint->replica))
		return true;
	return false;
}

/* The old spec answers everything until one write of the record hands over to the new. */
static void roll_over(struct frontend *frontend, const Kvy__Model *model)
{
	const struct placement_request request = {.model = model};
	struct placement choice = placement_choose(frontend, &request);
	Kvy__Model switched = *model;

	if (!fleet_serves(frontend, model->spec_digest) &&
	    may_serve(frontend, model->previous_digest) && choice.rank != RANK_BUSY) {
		placement_pursue(&request, &choice);
		return;
	}
	switched.previous = NULL;
	switched.previous_digest.len = 0;
	mirror_write(frontend->mirror, RECORD_MODEL, model->spec->name, NULL, &switched, NULL,
	             NULL);
}

/*
 * By the model's own replicas alone, so that a settled model costs no look at jobs or other nodes.
 */
static bool may_need_scaling(const struct frontend *frontend, const Kvy__Model *model)
{
	const Kvy__Policy *policy = model->policy;
	size_t count = 0, saturated = 0;
	bool idle = false;

	ENDPOINTS_EACH(endpoint, frontend, model->spec_digest)
	{
		const Kvy__Replica *replica = endpoint->replica;

		if (!replica || !replica_is_live(replica) || !endpoint->node->online ||
		    endpoint->node->draining)
			continue;
		count++;
		saturated += replica->saturated_ms > SATURATION_MS;
		idle |= policy->idle_ms && replica->idle_ms >= policy->idle_ms;
	}
	return count < policy->min_replicas || (idle && count > policy->min_replicas) ||
	       (policy->max_replicas && count > policy->max_replicas) ||
	       (count > 0 && saturated == count && count < policy->max_replicas);
}

static void keep_count(struct frontend *frontend, const Kvy__Model *model)
{
	const Kvy__Policy *policy = model->policy;
	const struct placement_request request = {.model = model, .another = true};
	const struct node *idlest = NULL;
	uint64_t idle_ms = 0;
	size_t count = 0, saturated = 0;

	NODES_EACH (node, frontend) {
		const Kvy__Replica *replica = node_replica(node, model->spec_digest);

		if (jobs_state(node, model->spec->name, NULL) == JOB_WRITING)
			return;
		if (!fit_hosts(node, model))
			continue;
		count++;
		if (!node_serves(node, model->spec_digest))
			continue;
		saturated += replica->saturated_ms > SATURATION_MS;
		if (!idlest || replica->idle_ms > idle_ms) {
			idlest = node;
			idle_ms = replica->idle_ms;
		}
	}
	if (count < policy->min_replicas ||
	    (count > 0 && saturated == count && count < policy->max_replicas)) {
		struct placement choice = placement_choose(frontend, &request);

		placement_pursue(&request, &choice);
	} else if (idlest && ((policy->max_replicas && count > policy->max_replicas) ||
	                      (policy->idle_ms && idle_ms >= policy->idle_ms &&
	                       count > policy->min_replicas))) {
		log_info("scaling model %s down on node %s", model->spec->name, idlest->name);
		jobs_request(idlest, model->spec->name, GOAL_UNLOAD);
	}
}

/* Replaces or unloads a replica whose model has changed, gone or left the node. */
static void reconcile_replica(const struct node *node, const Kvy__Replica *replica)
{
	const Kvy__Model *model =
		records_value(node->frontend->records, RECORD_MODEL, replica->model, NULL);
	enum job_state job = jobs_state(node, replica->model, NULL);
	struct error why;

	if ((job != JOB_NONE && job != JOB_FAILED) || (model && model->previous))
		return;
	if (model && bytes_equal(replica->spec_digest, model->spec_digest)) {
		if (missing_label(node->heartbeat->resources, model->policy->selector,
		                  model->policy->n_selector))
			jobs_request(node, replica->model, GOAL_UNLOAD);
		else if (job == JOB_NONE && replica->phase == KVY__REPLICA__PHASE__FAILED)
			jobs_record_crash(node, replica);
		return;
	}
	const Kvy__Replica *successor = model ? node_replica(node, model->spec_digest) : NULL;
	const struct placement_request request = {.model = model, .pinned = node->name};
	bool replaced = model && (successor || replica_is_live(replica)) &&
	                fit_check(node, model, NULL, &why) == FIT_NOW &&
	                placement_choose(node->frontend, &request).rank == RANK_COLD;
	jobs_request(node, replica->model, replaced ? GOAL_LOAD : GOAL_UNLOAD);
}

/* One look at the model clears every healthy replica of its current spec. */
static void reconcile_replica_set(const struct frontend *frontend,
                                  const struct replica_set *replica_set)
{
	const Kvy__Model *model = NULL;

	for (const struct replica_endpoint *endpoint = replica_set->endpoints; endpoint;
	     endpoint = endpoint->next) {
		const Kvy__Replica *replica = endpoint->replica;

		if (!replica || !endpoint->node->online)
			continue;
		if (!model)
			model = records_value(frontend->records, RECORD_MODEL, replica->model,
			                      NULL);
		if (!model || !bytes_equal(replica->spec_digest, model->spec_digest) ||
		    replica->phase == KVY__REPLICA__PHASE__FAILED ||
		    missing_label(endpoint->node->heartbeat->resources, model->policy->selector,
		                  model->policy->n_selector))
			reconcile_replica(endpoint->node, replica);
	}
}

void scaling_reconcile(struct frontend *frontend)
{
	for (const struct replica_set *replica_set = frontend->replica_sets; replica_set;
	     replica_set = replica_set->hh.next)
		reconcile_replica_set(frontend, replica_set);
	if (!fleet_is_known(frontend) || !bus_is_connected(frontend->bus))
		return;
	RECORDS_EACH (record, frontend->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;

		if (record->writing)
			continue;
		if (model->previous)
			roll_over(frontend, model);
		else if (may_need_scaling(frontend, model))
			keep_count(frontend, model);
	}
}

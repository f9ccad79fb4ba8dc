#include "frontend/policy/prefillers.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/place.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/roles.h"

#define OLD_FRONTEND_SILENCE (8 * SECOND)

struct prefiller_tally {
	bool is_needed;  /* a replica serves */
	bool is_settled; /* no job is being written, and the heartbeats show every job's effect */
	size_t hosts, ready, saturated;
	const struct node *last_ready;
	const struct node *idlest; /* of those that only prefill */
	uint64_t idle_ms;
};

/* On another node than except, which may be NULL. */
static bool is_served(const struct cluster *cluster, const Kvy__Model *model,
                      const struct node *except)
{
	const struct model_revisions revisions = model_revisions(model);

	for (size_t i = 0; i < revisions.count; i++)
		ENDPOINTS_EACH (endpoint, cluster, revisions.items[i].spec_digest)
			if (endpoint->ready && endpoint->node != except &&
			    node_may_serve(endpoint->node, model) &&
			    fit_hosts(cluster, endpoint->node, model))
				return true;
	return false;
}

static void tally_node(struct prefiller_tally *tally, const struct cluster *cluster,
                       const struct node *node, const Kvy__Model *model)
{
	const struct job_status job = job_status(cluster, node, model->spec->name);
	const Kvy__Replica *replica = node_ready_replica(node, model);

	tally->is_settled &= job.state != JOB_WRITING;
	if (!fit_hosts(cluster, node, model))
		return;
	tally->hosts++;
	tally->is_settled &= job.is_reported;
	if (!replica || job.state == JOB_LOADING)
		return;
	tally->ready++;
	tally->last_ready = node;
	if (!node_only_prefills(node, model))
		return;
	/* One that also serves is busy with its own requests, for which --max-replicas adds more.
	 */
	tally->saturated += replica->saturated_ms > SATURATION_MS;
	if (!tally->idlest || replica->idle_ms > tally->idle_ms) {
		tally->idlest = node;
		tally->idle_ms = replica->idle_ms;
	}
}

static struct prefiller_tally tally_of(const struct cluster *cluster, const Kvy__Model *model)
{
	struct prefiller_tally tally = {.is_settled = true};

	if (!model->policy->n_prefill_selector)
		return tally;
	tally.is_needed = is_served(cluster, model, NULL);
	NODES_EACH (node, cluster)
		if (node_may_prefill(node, model))
			tally_node(&tally, cluster, node, model);
	return tally;
}

/* It would unload the replica, or send it requests. */
static bool hears_old_frontend(const struct cluster *cluster, kvy_time now)
{
	return cluster->old_frontend_heard &&
	       now - cluster->old_frontend_heard < OLD_FRONTEND_SILENCE;
}

static struct placement_request request_for(const Kvy__Model *model, kvy_time now)
{
	return (struct placement_request){model, now, .another = true, .for_prefill = true,
	                                  .is_optional = true};
}

void prefillers_plan(const struct cluster *cluster, const Kvy__Model *model, kvy_time now,
                     struct actions *actions)
{
	const struct prefiller_tally tally = tally_of(cluster, model);
	const char *name = model->spec->name;
	uint64_t timeout = model->policy->idle_ms;

	if (!tally.is_settled)
		return;
	if (tally.is_needed && tally.saturated == tally.hosts &&
	    !hears_old_frontend(cluster, now)) {
		const struct placement_request request = request_for(model, now);
		struct placement choice = placement_choose(cluster, &request);

		placement_pursue(cluster, &request, &choice, actions);
	} else if (tally.idlest && timeout && tally.idle_ms >= timeout &&
	           tally.ready > (tally.is_needed ? 1 : 0)) {
		actions_start_job(actions, tally.idlest, name, GOAL_UNLOAD,
		                  xformat("unloading the idle prefiller of model %s on node %s",
		                          name, tally.idlest->name));
	}
}

const struct node *prefillers_find_last(const struct cluster *cluster, const Kvy__Model *model)
{
	const struct prefiller_tally tally = tally_of(cluster, model);

	return tally.ready == 1 && is_served(cluster, model, tally.last_ready) ? tally.last_ready
	                                                                       : NULL;
}

bool prefillers_check(const struct cluster *cluster, const Kvy__Model *model, kvy_time now,
                      struct error *error)
{
	const struct prefiller_tally tally = tally_of(cluster, model);
	const struct placement_request request = request_for(model, now);

	if (!tally.is_needed || tally.hosts > 0)
		return true;
	if (hears_old_frontend(cluster, now))
		return fail(error,
		            "model %s gets none while a frontend runs kvyard 0.1.0; upgrade it",
		            model->spec->name);
	if (placement_choose(cluster, &request).rank < RANK_JUST_FAILED)
		return true;
	placement_explain(cluster, &request, error);
	return false;
}

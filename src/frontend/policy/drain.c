#include "frontend/policy/drain.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/place.h"
#include "frontend/state/roles.h"

#include <sys/param.h>

static bool replace(const struct cluster *cluster, const Kvy__Model *model, kvy_time now,
                    struct drain_plan *plan, struct actions *actions, struct error *error)
{
	/* With "all", every other node that can have a replica has its own. */
	uint32_t min = policy_wants_all(model->policy) ? 1 : model->policy->min_replicas;
	const struct placement_request request = {
		.model = model, .now = now, .another = true, .urgent = true};
	const struct node *loading = NULL;
	size_t hosts = 0, ready = 0;

	NODES_EACH (node, cluster) {
		if (node_only_prefills(node, model) || !fit_hosts(cluster, node, model))
			continue;
		hosts++;
		if (node_ready_replica(node, model))
			ready++;
		else
			loading = node;
	}
	if (ready >= MAX(min, 1))
		return true;
	if (hosts < MAX(min, 1)) {
		struct placement choice = placement_choose(cluster, &request);

		if (choice.rank == RANK_JUST_FAILED && !loading)
			return fail(error, "%s", choice.job.job->error);
		/* A model that nobody asked to keep loaded is no reason to evict another. */
		if (choice.rank <= (min ? RANK_CROWDED : RANK_SETTLING)) {
			placement_pursue(cluster, &request, &choice, actions);
			loading = choice.node;
		}
	}
	if (!loading) {
		words_add(&plan->unreplaced, xstrdup(model->spec->name));
	} else if (!plan->awaited) {
		plan->awaited = loading;
		plan->model = model;
	}
	return true;
}

bool drain_plan(const struct cluster *cluster, const struct node *draining, kvy_time now,
                struct drain_plan *plan, struct actions *actions, struct error *error)
{
	const Kvy__Heartbeat *heartbeat = draining->heartbeat;

	*plan = (struct drain_plan){0};
	for (size_t i = 0; i < heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = heartbeat->replicas[i];
		const Kvy__Model *model = cluster_model(cluster, replica->model);
		const Kvy__Replica *ready = model ? node_ready_replica(draining, model) : NULL;
		bool counts = ready ? replica == ready : model && replica_is_live(replica);

		/* No request needs a prefiller, so scaling replaces that in its own time. */
		if (counts && !node_only_prefills(draining, model) &&
		    job_status(cluster, draining, replica->model).state != JOB_UNLOADING &&
		    !replace(cluster, model, now, plan, actions, error))
			return false;
	}
	return true;
}

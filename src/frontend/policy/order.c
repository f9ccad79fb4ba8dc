#include "frontend/policy/order.h"
#include "base/message.h"
#include "frontend/state/jobs.h"

/* A halt lets a load that is under way go on, unless that load is what failed. */
static bool goes_on(const struct cluster *cluster, const struct node *node, const Kvy__Model *model)
{
	if (!node_runs(node, model->spec_digest))
		return false;
	const Kvy__Job *job = job_status(cluster, node, model->spec->name).job;

	return node_serves(node, model->spec_digest) || !job || !job->failures ||
	       !bytes_equal(job->spec_digest, model->spec_digest);
}

/* The earlier revision that the node serves, or else the one that it goes back to. */
static struct model_revision fallback_on(const struct node *node, const Kvy__Model *model)
{
	const struct model_revisions revisions = model_revisions(model);

	for (size_t i = 1; i < revisions.count; i++)
		if (node_serves(node, revisions.items[i].spec_digest))
			return revisions.items[i];
	return model_target(model);
}

Kvy__Model order_for(const struct cluster *cluster, const struct node *node,
                     const Kvy__Model *model)
{
	Kvy__Model order = KVY__MODEL__INIT;
	struct model_revision target = {model->spec, model->spec_digest};

	if (model_is_halted(model) && !goes_on(cluster, node, model))
		target = fallback_on(node, model);
	order.spec = (Kvy__ModelSpec *)target.spec;
	order.spec_digest = target.spec_digest;
	order.created = model->created;
	order.policy = model->policy;
	if (!model->previous || !node || model_is_replacing(model, node->name) ||
	    node_serves(node, target.spec_digest))
		return order;
	const Kvy__Replica *kept = node_ready_replica(node, model);
	if (kept && !bytes_equal(kept->spec_digest, target.spec_digest))
		order.previous_digest = kept->spec_digest;
	return order;
}

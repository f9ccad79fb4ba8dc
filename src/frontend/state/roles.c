#include "frontend/state/roles.h"

#include <sys/param.h>

enum replica_role node_role(const struct node *node, const Kvy__Model *model)
{
	return resources_role(node->heartbeat->resources, model->policy);
}

bool node_may_serve(const struct node *node, const Kvy__Model *model)
{
	return node_role(node, model) & REPLICA_SERVES;
}

bool node_may_prefill(const struct node *node, const Kvy__Model *model)
{
	return model->policy->n_prefill_selector && node_role(node, model) & REPLICA_PREFILLS;
}

bool node_only_prefills(const struct node *node, const Kvy__Model *model)
{
	return model->policy->n_prefill_selector && node_role(node, model) == REPLICA_PREFILLS;
}

bool policy_wants_all(const Kvy__Policy *policy)
{
	return policy->min_replicas_all && policy->min_replicas == MAX_NODES;
}

/* With no such node it is 1, so that the lack shows. */
size_t model_min_replicas(const struct cluster *cluster, const Kvy__Model *model)
{
	size_t count = 0;

	if (!policy_wants_all(model->policy))
		return model->policy->min_replicas;
	NODES_EACH (node, cluster)
		count += node_is_active(node) && node_may_serve(node, model);
	return MAX(count, 1);
}

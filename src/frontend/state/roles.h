/* The nodes that answer a model's requests, and those that prefill for them. */
#pragma once

#include "frontend/state/cluster.h"
#include "model/role.h"

/* By its labels alone, whether or not it has a replica. */
enum replica_role node_role(const struct node *node, const Kvy__Model *model);
bool node_may_serve(const struct node *node, const Kvy__Model *model);
bool node_may_prefill(const struct node *node, const Kvy__Model *model);
/* Its replica takes only requests that name the node, and is not counted as one of the model's. */
bool node_only_prefills(const struct node *node, const Kvy__Model *model);

/* --min-replicas all */
bool policy_wants_all(const Kvy__Policy *policy);
/* --min-replicas, with "all" as the number of active nodes that may serve. */
size_t model_min_replicas(const struct cluster *cluster, const Kvy__Model *model);

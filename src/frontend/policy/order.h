/* What a load job tells one node to run. During an update that differs from node to node. */
#pragma once

#include "frontend/state/revisions.h"

/*
 * The model as Order.load has it: the spec to load, and in previous_digest the replica to keep
 * beside it, if any. It points into model and the node's heartbeat. node may be NULL.
 */
Kvy__Model order_for(const struct cluster *cluster, const struct node *node,
                     const Kvy__Model *model);

/* The fleet's replicas by spec, so that work for one model does not walk every node. */
#pragma once

#include "frontend/state/candidate.h"
#include "frontend/state/cluster.h"

/* A replica that is not stopping, as its node's last heartbeat had it. */
struct replica_endpoint {
	struct candidate candidate;
	struct node *node;
	bool ready;
	kvy_time ready_since;        /* as far as this frontend has seen */
	const Kvy__Replica *replica; /* NULL for one that has gone, until its requests end */
	struct replica_set *replica_set;
	struct replica_endpoint *prev, *next; /* of the same spec */
	struct replica_endpoint *neighbour;   /* on the same node */
};

struct replica_set {
	struct digest spec_digest;
	struct replica_endpoint *endpoints; /* at least one */
	UT_hash_handle hh;
};

/* As soon as the node has another heartbeat. */
void replica_set_hear(struct cluster *cluster, struct node *node, kvy_time now);
/* Every request must have ended. */
void replica_set_forget(struct cluster *cluster, struct node *node);
/* The first of a spec's endpoints, or NULL. */
struct replica_endpoint *replica_set_endpoints(const struct cluster *cluster,
                                               ProtobufCBinaryData spec_digest);
/* Whether any node that is online has that spec ready. */
bool replica_set_serves(const struct cluster *cluster, ProtobufCBinaryData spec_digest);

#define ENDPOINTS_EACH(each, cluster, spec_digest)                                                 \
	for (struct replica_endpoint * (each) = replica_set_endpoints(cluster, spec_digest);       \
	     (each); (each) = (each)->next)

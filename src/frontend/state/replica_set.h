/* The fleet's replicas by spec, so that work for one model does not walk every node. */
#pragma once

#include "frontend/state/candidate.h"
#include "frontend/state/cluster.h"

#define MAX_STANDBYS 32

/* A replica that is not stopping, as its node's last heartbeat had it. */
struct replica_endpoint {
	struct candidate candidate;
	struct node *node;
	bool ready;
	kvy_time ready_since;        /* as far as this frontend has seen */
	const Kvy__Replica *replica; /* NULL for one that has gone, until its requests end */
	bool refuses_usage_option;   /* its engine answers a stream only without stream_options */

	/* Of this frontend's requests. */
	uint64_t standbys[MAX_STANDBYS]; /* the tenant's tag, for each in the worker's queue */
	unsigned standby_count;
	unsigned off_slot; /* use no slot: their body is on its way, or their client reads slowly */
	kvy_time backlog_since; /* it has been full while some waited; or 0 */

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

/* The endpoint of one of the node's replicas, or NULL if that is stopping. */
const struct replica_endpoint *node_endpoint(const struct node *node, const Kvy__Replica *replica);

bool endpoint_has_room(const struct replica_endpoint *endpoint);
/*
 * Whether it has room, or takes a standby request of this tenant (of any, for NULL). A frontend
 * hears too late of a slot that another frontend's request frees. So where several use a replica,
 * each keeps a few requests of each tenant on the worker, whose queue decides between them.
 */
bool endpoint_is_open(const struct replica_endpoint *endpoint, const Kvy__Tenant *tenant);
void endpoint_add_standby(struct replica_endpoint *endpoint, const uint8_t *tenant_id);
void endpoint_remove_standby(struct replica_endpoint *endpoint, const uint8_t *tenant_id);
/* has_waiting: whether any request for its model waits on this frontend. */
void endpoint_note_backlog(struct replica_endpoint *endpoint, bool has_waiting, kvy_time now);

#define ENDPOINTS_EACH(each, cluster, spec_digest)                                                 \
	for (struct replica_endpoint * (each) = replica_set_endpoints(cluster, spec_digest);       \
	     (each); (each) = (each)->next)

/* The workers, as their records and heartbeats show them. */
#pragma once

#include "bus/subjects.h"
#include "records/records.h"

#include "control.pb-c.h"

#define MAX_NODES 16384

struct cluster;

/* A worker that has been heard. It lasts as long as the cluster. */
struct node {
	char name[MEMBER_NAME_SIZE];
	uint16_t number;
	const struct record *record; /* of kind RECORD_NODE; NULL once that is lost */
	bool online;
	bool draining; /* it gets no new requests or loads, but its blocks can be pulled */
	kvy_time heard;
	Kvy__Heartbeat *heartbeat; /* the latest */
	struct replica_endpoint *endpoints;
	kvy_time freed; /* when a replica was last seen to stop there; or 0 */

	/* Another worker that has been heard under this name. */
	uint64_t rival_boot;
	kvy_time rival_heard;

	/* What this frontend has sent it. */
	unsigned requests;   /* in flight */
	uint64_t bytes_sent; /* of checkpoints */
	bool has_tenants;
	uint64_t tenants_revision;

	UT_hash_handle hh;
};

#define NODES_EACH(each, cluster)                                                                  \
	for (struct node * (each) = (cluster)->nodes; (each); (each) = (each)->hh.next)

/* Takes over heartbeat. Gives the node, or NULL if the heartbeat is not to be believed. */
struct node *cluster_hear_heartbeat(struct cluster *cluster, const char *name,
                                    Kvy__Heartbeat *heartbeat, kvy_time now);
/* NATS had nobody to deliver a call to. */
void cluster_hear_bounce(struct cluster *cluster, const char *name);

struct node *cluster_node(const struct cluster *cluster, const char *name); /* or NULL */
/* The record of a node that has been added and not removed, or NULL. */
const Kvy__Node *cluster_member(const struct cluster *cluster, const char *name);
/* Whether a member has been heard, and the built-in engine of each reads only GGUF. */
bool cluster_needs_gguf(const struct cluster *cluster);

/* node may be NULL in the rest. */
const Kvy__Node *node_member(const struct node *node); /* its record's value, or NULL */
/* Whether it was last heard with the join file that its record is for. */
bool node_is_admitted(const struct node *node);
/* Online and not draining. */
bool node_is_active(const struct node *node);
const char *node_state(const struct node *node); /* as `node ls` has it */

/* The replica of that spec, unless it is stopping; or NULL. */
const Kvy__Replica *node_replica(const struct node *node, ProtobufCBinaryData spec_digest);
/* Whether that replica is starting or ready. */
bool node_runs(const struct node *node, ProtobufCBinaryData spec_digest);
/* Whether the node is online, and that replica ready. */
bool node_serves(const struct node *node, ProtobufCBinaryData spec_digest);
/* Any replica of the model, in any phase. */
bool node_has_model(const struct node *node, const char *model);
/* A starting or ready replica of the model that has another spec than this one, or NULL. */
const Kvy__Replica *node_other_replica(const struct node *node, const char *model,
                                       ProtobufCBinaryData spec_digest);
bool node_holds_checkpoint(const struct node *node, const Kvy__ModelSpec *spec);
bool replica_is_of(const Kvy__Replica *replica, const char *model);

/* For cluster.c. */
void nodes_follow_record(struct cluster *cluster, const struct record *record);
void nodes_tick(struct cluster *cluster, bool paused, kvy_time now);
void nodes_finish(struct cluster *cluster);

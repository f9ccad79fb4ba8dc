/* The workers and other frontends, as their heartbeats and beacons show them. */
#pragma once

#include "frontend/frontend.h"

#define MAX_NODES 16384

/* It lasts as long as the frontend. */
struct node {
	struct frontend *frontend;
	char name[MEMBER_NAME_SIZE];
	uint16_t number;
	const struct record *record; /* of kind RECORD_NODE */
	bool online;
	bool draining; /* it gets no new requests or loads, but its blocks can be pulled */
	kvy_time heard;
	Kvy__Heartbeat *heartbeat; /* the latest */

	struct replica_endpoint *endpoints; /* replica_set.c */
	unsigned requests;                  /* from this frontend, in flight */
	uint64_t bytes_sent;                /* of checkpoints */

	bool has_tenants; /* tenants.c */
	uint64_t tenants_revision, pushing_revision;
	struct stream *push;
	char *certificate;
	time_t certified;

	bool in_step; /* block_feed.c: no event since the last dump is missing */
	uint64_t last_events;
	struct stream *dump;

	UT_hash_handle hh;
};

#define NODES_EACH(each, frontend)                                                                 \
	for (struct node * (each) = (frontend)->nodes; (each); (each) = (each)->hh.next)

void fleet_hear_heartbeat(struct frontend *frontend, const char *name, const void *data,
                          size_t size);
void fleet_hear_bounce(struct frontend *frontend, const char *name);
void fleet_hear_beacon(struct frontend *frontend, const char *name);
void fleet_follow_records(struct frontend *frontend); /* after a node's record has changed */
void fleet_reconcile(struct frontend *frontend);
void fleet_finish(struct frontend *frontend);

struct node *fleet_node(const struct frontend *frontend, const char *name); /* or NULL */
/* The record of a node that has been added and not removed, or NULL. */
const Kvy__Node *fleet_member(const struct frontend *frontend, const char *name);
/* Whether it was last heard with the join file that its record is for. node may be NULL. */
bool fleet_is_admitted(const struct node *node);
/* False while a member that is alive may not have been heard yet. */
bool fleet_is_known(const struct frontend *frontend);
bool fleet_frontend_is_dead(const struct frontend *frontend, const char *name);
/* Another live frontend that is not among those named, or NULL. */
const char *fleet_other_frontend(const struct frontend *frontend, char *const *except,
                                 size_t count);

/* The replica of that spec, unless it is stopping; or NULL. node may be NULL. */
const Kvy__Replica *node_replica(const struct node *node, ProtobufCBinaryData spec_digest);
/* Whether the node is online, and that replica ready. */
bool node_serves(const struct node *node, ProtobufCBinaryData spec_digest);
bool fleet_serves(const struct frontend *frontend, ProtobufCBinaryData spec_digest);
/* Any replica of the model, in any phase. */
bool node_has_model(const struct node *node, const char *model);
bool replica_is_of(const Kvy__Replica *replica, const char *model);

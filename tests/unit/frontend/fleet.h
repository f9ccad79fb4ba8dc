/* One frontend's view of a cluster, built from records and heartbeats that a test makes up. */
#pragma once

#include "frontend/policy/actions.h"
#include "frontend/state/revisions.h"

#define READY KVY__REPLICA__PHASE__READY
#define LOADING KVY__REPLICA__PHASE__LOADING
#define STAGING KVY__REPLICA__PHASE__STAGING
#define FAILED KVY__REPLICA__PHASE__FAILED

#define NODE_GIB 10

/* A revision is named as "m1": a letter for the model, then a digit. */
struct fake_replica {
	const char *revision;
	Kvy__Replica__Phase phase;
	uint64_t gib;
	uint64_t idle_ms;
	uint32_t requests, capacity;
	uint64_t recent_tenant;
	Kvy__Replica__Health health;
	uint64_t order_revision;
};

extern struct records records;
extern struct cluster cluster;
extern kvy_time now;

void fleet_start(void);
void fleet_finish(void);

const struct record *put(enum record_kind kind, const char *name, const char *node,
                         const void *value);
/* For message_free(). */
Kvy__Model *make_model(const char *revision, uint64_t gib);
/* Registers the revision as `model add` would. NULL, with an error, if that is refused. */
Kvy__Model *add_model(const char *revision, uint64_t gib, struct error *error);
Kvy__Model *model(const char *name);
const struct record *put_job(const char *node, const char *revision, const char *error);

/* Adds the node if need be. The list ends in an empty entry. */
Kvy__Heartbeat *make_heartbeat(const char *node, const struct fake_replica *replicas);
struct node *hear(const char *node, const struct fake_replica *replicas);
#define HEAR(node, ...) hear(node, (const struct fake_replica[]){__VA_ARGS__, {0}})
#define HEAR_EMPTY(node) hear(node, (const struct fake_replica[]){{0}})
/* Lets time pass, in which every node but the one named repeats its last heartbeat. */
void pass_time(kvy_duration duration, const char *silent);

/* Stores the models' records, and gives the rest as "load m on w1, unload n on w2". */
const char *carry_out(struct actions *actions);

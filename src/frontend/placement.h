/* Finds a node that serves a model, and starts or joins a load when there is none. */
#pragma once

#include "frontend/fleet.h"

#include <jansson.h>

/* What one request or command is waiting for. Zero the rest, then set the first fields. */
struct placement {
	const char *model;
	char pinned[MEMBER_NAME_SIZE]; /* the only node that will do; empty for any */
	uint64_t affinity;             /* equal values prefer the same node, among the least busy */
	bool insist;                   /* retry a failed load without the back-off */

	struct node *node; /* where the model is, or is being loaded */
	uint64_t since;    /* the job's revision before the wait for it began */
	const struct node *shunned;
	kvy_time shunned_until;
};

enum placement_result {
	PLACEMENT_READY,
	PLACEMENT_PENDING,
	/* These come with an error. */
	PLACEMENT_NO_MODEL,
	PLACEMENT_UNAVAILABLE,
	PLACEMENT_FAILED,
};

/* Takes a node's name as typed. False when no such node has ever joined. */
bool placement_pin(const struct frontend *frontend, struct placement *placement, const char *name,
                   struct error *error);
enum placement_result placement_poll(struct frontend *frontend, struct placement *placement,
                                     struct error *error);
/* The chosen node failed: avoid it until its heartbeat can have told why. */
void placement_shun(struct placement *placement);

/* {"node", "phase", "staged_bytes", "budget_ms", ...}; replica may be NULL. */
json_t *replica_json(const char *node, const Kvy__Replica *replica);

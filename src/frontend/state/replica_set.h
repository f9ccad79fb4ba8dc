/* The fleet's replicas by spec, so that work for one model does not walk every node. */
#pragma once

#include "frontend/policy/route.h"
#include "frontend/state/nodes.h"

/* A replica that is not stopping, as its node's last heartbeat had it. */
struct seat {
	struct candidate candidate;
	struct node *node;
	bool ready;
	const Kvy__Replica *replica; /* NULL for one that has gone, until its requests end */
	struct roster *roster;
	struct seat *prev, *next; /* of the same spec */
	struct seat *neighbour;   /* on the same node */
};

struct roster {
	struct digest spec_digest;
	struct seat *seats; /* at least one */
	UT_hash_handle hh;
};

/* As soon as the node has another heartbeat. */
void roster_hear(struct node *node);
/* Every request must have ended. */
void roster_forget(struct node *node);
/* The first of a spec's seats, or NULL. */
struct seat *roster_seats(const struct frontend *frontend, ProtobufCBinaryData spec_digest);

#define SEATS_EACH(each, frontend, spec_digest)                                                    \
	for (struct seat * (each) = roster_seats(frontend, spec_digest); (each);                   \
	     (each) = (each)->next)

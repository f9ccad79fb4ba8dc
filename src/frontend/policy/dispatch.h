/* Finds a node that serves a model, and starts or joins a load when there is none. */
#pragma once

#include "frontend/state/replica_set.h"

/* What one request or command is waiting for. Zero the rest, then set the first fields. */
struct dispatch {
	char pinned[MEMBER_NAME_SIZE];        /* the only node that will do; empty for any */
	const struct prefix_hashes *prefixes; /* of the prompt, set for the model; NULL for none */
	bool insist; /* on the current spec, even in a rollover, and with no back-off */
	const Kvy__Tenant *tenant; /* whose selector applies, or NULL; set it before each poll */

	struct node *node;                 /* where the model is, or is being loaded */
	struct replica_endpoint *endpoint; /* there, once it is ready */
	kvy_duration prefill;              /* that the prompt is expected to take there */
	uint64_t since;                    /* the job's revision before the wait for it began */
	kvy_time busy_since;
	const struct node *avoided;
	kvy_time avoided_until;
};

enum dispatch_result {
	DISPATCH_READY,
	DISPATCH_PENDING,
	/* These come with an error. */
	DISPATCH_UNAVAILABLE,
	DISPATCH_FAILED,
};

/* Takes a node's name as typed. False when no such node has ever joined. */
bool dispatch_pin(const struct frontend *frontend, struct dispatch *dispatch, const char *name,
                  struct error *error);
enum dispatch_result dispatch_poll(struct frontend *frontend, struct dispatch *dispatch,
                                   const Kvy__Model *model, struct error *error);
/* Count a request against the replica that was just found, and no longer. */
void dispatch_begin_request(const struct dispatch *dispatch);
void dispatch_end_request(const struct dispatch *dispatch);
/* The chosen node failed: avoid it until its heartbeat can have told why. */
void dispatch_back_off(struct dispatch *dispatch);

/* What answers requests. In a rollover that is the previous spec, on every node. */
const Kvy__ModelSpec *serving_spec(const Kvy__Model *model);
ProtobufCBinaryData serving_digest(const Kvy__Model *model);

/* Finds a node that serves a model, and starts or joins a load when there is none. */
#pragma once

#include "frontend/state/replica_set.h"

/* What one request or command is waiting for. Zero the rest, then set the first fields. */
struct search {
	char pinned[MEMBER_NAME_SIZE]; /* the only node that will do; empty for any */
	const struct marks *marks;     /* of the prompt, set for the model; NULL for none */
	bool insist; /* on the current spec, even in a rollover, and with no back-off */
	const Kvy__Tenant *tenant; /* whose selector applies, or NULL; set it before each poll */

	struct node *node;    /* where the model is, or is being loaded */
	struct seat *seat;    /* there, once it is ready */
	kvy_duration prefill; /* that the prompt is expected to take there */
	uint64_t since;       /* the job's revision before the wait for it began */
	kvy_time busy_since;
	const struct node *shunned;
	kvy_time shunned_until;
};

enum search_result {
	SEARCH_READY,
	SEARCH_PENDING,
	/* These come with an error. */
	SEARCH_UNAVAILABLE,
	SEARCH_FAILED,
};

/* Takes a node's name as typed. False when no such node has ever joined. */
bool search_pin(const struct frontend *frontend, struct search *search, const char *name,
                struct error *error);
enum search_result search_poll(struct frontend *frontend, struct search *search,
                               const Kvy__Model *model, struct error *error);
/* Count a request against the replica that was just found, and no longer. */
void search_begin_request(const struct search *search);
void search_end_request(const struct search *search);
/* The chosen node failed: avoid it until its heartbeat can have told why. */
void search_shun(struct search *search);

/* What answers requests. In a rollover that is the previous spec, on every node. */
const Kvy__ModelSpec *serving_spec(const Kvy__Model *model);
ProtobufCBinaryData serving_digest(const Kvy__Model *model);

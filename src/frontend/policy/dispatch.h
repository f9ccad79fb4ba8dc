/* Finds a replica for a request, and starts or joins a load when there is none. */
#pragma once

#include "frontend/policy/access.h"
#include "frontend/policy/actions.h"
#include "frontend/policy/preference.h"
#include "frontend/policy/prefix_hash.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/revisions.h"

#define DISPATCH_MAX_TRIED 8

/* What one request or command is waiting for. Zero the rest, then set the first fields. */
struct dispatch {
	char pinned[MEMBER_NAME_SIZE];  /* the only node that will do; empty for any */
	struct prefix_hashes *prefixes; /* of the prompt; NULL for none */
	bool insist;                    /* on the current revision, and with no back-off */
	const Kvy__Tenant *tenant;      /* NULL for the admin; set it before each call */
	const char *path;               /* of a tenant's request */
	bool is_json;
	struct node_preference preferred;
	const char *feature; /* that it needs of the engine, as features.h names it; or NULL */

	struct node *node; /* where the model is, or is being loaded */
	/* With DISPATCH_READY. prefixes are then set for this revision. */
	struct replica_endpoint *endpoint;
	struct model_revision revision;
	kvy_duration prefill;   /* that the prompt is expected to take there */
	size_t uncached_tokens; /* of the prompt, as expected */
	bool is_standby;        /* the replica is full, and the request is to wait on its worker */
	/* With DISPATCH_QUEUED: the replica that it waits for although another has room; or NULL.
	 */
	struct replica_endpoint *awaited;
	enum access_result refusal; /* with DISPATCH_REFUSED */

	uint64_t since; /* the job's revision before the wait for it began */
	kvy_time busy_since, troubled_since, awaiting_since;
	const struct node *tried[DISPATCH_MAX_TRIED];
	size_t tried_count;
	kvy_time retry_at; /* on a node that has been tried */
};

enum dispatch_result {
	DISPATCH_READY,
	DISPATCH_PENDING, /* for a load, or for the cluster */
	DISPATCH_QUEUED,  /* for room on a replica; never for the admin */
	DISPATCH_REFUSED,
	/* These come with an error. */
	DISPATCH_UNAVAILABLE,
	DISPATCH_FAILED,
};

/* Takes a node's name as typed. False when no such node has ever joined. */
bool dispatch_pin(const struct cluster *cluster, struct dispatch *dispatch, const char *name,
                  struct error *error);
enum dispatch_result dispatch_poll(const struct cluster *cluster, struct dispatch *dispatch,
                                   const Kvy__Model *model, kvy_time now, struct actions *actions,
                                   struct error *error);

/* Whether the replica is ready, on a node that is online and that the tenant may use. */
bool dispatch_reaches(const struct dispatch *dispatch, const struct replica_endpoint *endpoint);
bool endpoint_is_unloading(const struct cluster *cluster, const struct replica_endpoint *endpoint);

/* The rest are about the replica that was just found. */

/* Whether a replica on a node that has not been tried could take the request now. */
bool dispatch_has_alternative(const struct cluster *cluster, const struct dispatch *dispatch,
                              const Kvy__Model *model);
/* Whether routing has dropped the replica; it costs no lookup. */
bool dispatch_is_stranded(const struct dispatch *dispatch);
/* For a stranded request: whether another node would answer it sooner than waiting here. */
bool dispatch_should_move(const struct cluster *cluster, const struct dispatch *dispatch,
                          const Kvy__Model *model, kvy_time now);
/*
 * For a request that has waited so long in its worker's queue. True, with the dispatch as after
 * DISPATCH_READY, when it should go to another replica, which has room.
 */
bool dispatch_recall(const struct cluster *cluster, struct dispatch *dispatch,
                     const Kvy__Model *model, kvy_duration waited, kvy_time now);
/* It failed. Others come first now, and it waits until its heartbeat can have told why. */
void dispatch_back_off(struct dispatch *dispatch, kvy_time now);

/* A frontend's state. All of it belongs to the control loop, and all of it can be rebuilt. */
#pragma once

#include "base/digest.h"
#include "base/message.h"
#include "base/settings.h"
#include "bus/mirror.h"
#include "bus/stream.h"
#include "trust/join.h"

#include "control.pb-c.h"

/* Something that waits for the cluster to change. poll may remove its own waiter, and no other. */
struct waiter {
	loop_task *poll;
	void *context;
	struct waiter *prev, *next;
};

struct frontend {
	const struct settings *settings;
	const struct join *join;
	bool leaving;
	char name[MEMBER_NAME_SIZE]; /* new at every start */
	kvy_time listening_since;    /* with no break in what NATS delivers */
	kvy_time echoed;             /* its own beacon */
	kvy_time reconciled;
	struct digest admin_key; /* of the join file */
	struct loop *loop;
	struct bus *bus;
	struct mirror *mirror;
	const struct records *records;
	struct pool *parsers;
	struct pool *fs_pool; /* look for files, which may hang on a network mount */

	struct node *nodes;                   /* fleet.c */
	struct peer_frontend *peer_frontends; /* fleet.c */
	struct replica_set *replica_sets;     /* replica_set.c */
	struct directory *directory;          /* block_feed.c */
	struct revocations *revocations;      /* revocations.c */
	struct tenant_key *keys, *ids;        /* admission.c, as are the next */
	struct rate_limit *rate_limits;
	struct active_request *active_requests;
	kvy_time rate_limits_swept;
	bool keys_stale, keys_changed;
	struct job_run *drives;         /* jobs.c */
	struct sources *sources;        /* sources.c */
	size_t requests, request_bytes; /* infer.c */
	size_t dumps;                   /* block_feed.c */
	size_t relays;                  /* relay.c */
	struct monitor *monitor;

	struct waiter *waiters;
	struct timer *reconcile;
	bool reconcile_due;
	kvy_time rested; /* no reconcile begins before this */
};

/* Has jobs and waiters look at the cluster as soon as the last look has been paid for. */
void frontend_changed(struct frontend *frontend);
/* Polled after each change, and several times a second. Both may be called twice. */
void frontend_wait(struct frontend *frontend, struct waiter *waiter);
void frontend_unwait(struct frontend *frontend, struct waiter *waiter);

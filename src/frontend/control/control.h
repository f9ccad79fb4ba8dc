/*
 * The effects of a frontend: it feeds what NATS delivers into the cluster's state, carries out what
 * the policies ask for, and is the only writer of records and caller of workers. One loop owns it.
 */
#pragma once

#include "base/settings.h"
#include "bus/mirror.h"
#include "bus/stream.h"
#include "frontend/policy/actions.h"
#include "model/fair_slots.h"
#include "trust/join.h"

/* Something that waits for the cluster to change. poll may remove any waiter. */
struct waiter {
	loop_task *poll;
	void *context;
	struct waiter *prev, *next;
};

struct control {
	const struct settings *settings;
	const struct join *join;
	struct loop *loop;
	struct bus *bus;
	struct mirror *mirror;
	struct cluster cluster;
	struct pool *fs_pool; /* for calls that may hang on a network mount */

	/* Each belongs to the file of that name. */
	struct config_push *config_push;
	struct directory_sync *directory_sync;
	struct download_runs *download_runs;
	struct job_run *job_runs;
	struct request_queues *request_queues;
	struct rate_sync *rate_sync;
	struct revocations *revocations;
	struct sources *sources;
	struct usage_store *usage_store;
	struct warm_push *warm_push;
	struct warm_runs *warm_runs;
	struct worker_scrape *worker_scrape;
	struct fair_slots relays;
	size_t offers;          /* under way */
	kvy_time offers_rested; /* no second copy is offered before this */

	/* Takes a worker's count of a request that was cut short. Optional. */
	void (*take_late_count)(void *context, const struct node *node,
	                        const Kvy__LateCount *count);
	void *late_count_context;

	struct waiter *waiters;
	loop_task *after_pass;
	void *after_pass_context;
	struct timer *pass_timer, *beacon_timer;
	bool pass_due;
	kvy_time rested; /* no pass begins before this */
};

/* Has jobs and waiters look at the cluster as soon as the last look has been paid for. */
void control_changed(struct control *control);
/* Polled after each change, and several times a second. Both may be called twice. */
void control_wait(struct control *control, struct waiter *waiter);
void control_unwait(struct control *control, struct waiter *waiter);

/* Opens a call to the worker that the node was last heard from, and to no duplicate of it. */
struct stream *control_call(struct control *control, const struct node *node, Kvy__Method method,
                            const struct stream_handlers *handlers, void *context);
/* Leaves the list empty. A write may fail unseen: policies ask again until the state shows it. */
void control_apply(struct control *control, struct actions *actions);
/* An admin's write, as mirror_write(). */
void control_write(struct control *control, enum record_kind kind, const char *name,
                   const void *value, void (*done)(void *context, enum write_result result),
                   void *context);

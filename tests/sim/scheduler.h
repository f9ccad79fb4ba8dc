/* Simulated time, the hosts that live in it, and the one queue of all that will happen. */
#pragma once

#include "loop/loop.h"

#include <stdbool.h>
#include <stddef.h>

#define MICROSECOND (MILLISECOND / 1000)

enum sim_link {
	LINK_UP,
	LINK_CLOSED, /* the host and NATS both know it, so frames for a worker bounce */
	LINK_SILENT, /* neither knows */
};

/* A machine with one frontend or worker on it. It outlasts that process's restarts. */
struct sim_host {
	char name[8];
	size_t number;
	bool paused;
	bool crashed; /* its process is being freed, and nothing that it does has an effect */
	kvy_duration clock_offset;
	struct sim_event *parked; /* fell due while it was paused */

	enum sim_link link;
	bool split;            /* on the side of a partition that has no JetStream */
	unsigned loss_percent; /* of messages, in each direction */
	kvy_duration delay;    /* the most that is added to a message */
};

/* Belongs to whoever embeds it, who cancels it before freeing it. */
struct sim_event {
	struct sim_host *host; /* NULL for the world outside the cluster */
	loop_task *task;
	void *context;
	bool is_timer;

	size_t slot; /* in the queue, from 1; 0 when it is not there */
	struct sim_event *prev, *next;
};

/* Since the schedule began. */
kvy_time sim_now(void);
uint64_t sim_event_count(void);
size_t sim_pending_count(void);

/* Replaces its earlier time. Events of equal times run in the order of these calls. */
void sim_schedule(struct sim_event *event, kvy_duration delay);
void sim_cancel(struct sim_event *event);
bool sim_is_pending(const struct sim_event *event);
/* False when events keep coming while time stands nearly still. */
bool sim_run_for(kvy_duration duration);

/* The host whose code is running, or NULL. */
struct sim_host *sim_current(void);
/* Returns the earlier one, to be entered again afterwards. */
struct sim_host *sim_enter(struct sim_host *host);
void sim_resume(struct sim_host *host);

/*
 * A pool's work runs at one instant, and adds up how long it would have blocked. What it hands
 * to the loop arrives that much later.
 */
void sim_block(kvy_duration duration);
kvy_duration sim_blocked(void);

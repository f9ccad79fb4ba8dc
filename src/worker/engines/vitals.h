/* A replica's queue and speed, kept fresh in the heartbeats while it has requests. */
#pragma once

#include "worker/engines/run.h"

#define MAX_NO_REUSE 600 /* bytes */

struct vitals {
	const struct replica_host *host;
	struct http_client *http;
	Kvy__Load load;
	struct recompute recompute;
	kvy_time busy_until; /* with the prompts that it has */

	/* As the built-in engine last reported them; zero and empty until it has. */
	uint64_t memory;
	uint32_t context_tokens;
	char no_reuse[MAX_NO_REUSE + 1];
	loop_task *reported; /* set by the owner: one of those three, or load.snapshots, changed */
	void *context;

	const char *socket; /* of the built-in engine, while it serves */
	struct timer *timer;
	bool ticking;
	struct http_call *call;
	char reply[8 * KIB];
	size_t reply_size;
};

void vitals_init(struct vitals *vitals, const struct replica_host *host, struct http_client *http);
void vitals_finish(struct vitals *vitals);
/* The engine has begun to serve; NULL once it has ended. */
void vitals_watch(struct vitals *vitals, const struct launch *engine);
/* prefill is what the router expects of a request that has just come. */
void vitals_count(struct vitals *vitals, unsigned requests, kvy_duration prefill);
Kvy__Load *vitals_report(struct vitals *vitals);

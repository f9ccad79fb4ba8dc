/* A replica's queue and speed, kept fresh in the heartbeats while it has requests. */
#pragma once

#include "worker/engines/supervisor.h"

#define MAX_NO_REUSE 600 /* bytes */

struct engine_stats {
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

void engine_stats_init(struct engine_stats *stats, const struct replica_host *host,
                       struct http_client *http);
void engine_stats_finish(struct engine_stats *stats);
/* The engine has begun to serve; NULL once it has ended. */
void engine_stats_watch(struct engine_stats *stats, const struct launch *engine);
/* prefill is what the router expects of a request that has just come. */
void engine_stats_count(struct engine_stats *stats, unsigned requests, kvy_duration prefill);
Kvy__Load *engine_stats_report(struct engine_stats *stats);

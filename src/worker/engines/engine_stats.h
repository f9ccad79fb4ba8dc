/* A replica's queue and speed, from its engine's reports and its requests. Free of I/O. */
#pragma once

#include "worker/engines/engine_ops.h"

#define RECENT_TENANTS 2

/* Starts as ENGINE_STATS_INIT. */
struct engine_stats {
	Kvy__Load load;
	struct recompute recompute;
	kvy_time busy_until; /* with the prompts that it has */
	/* The last tenants whose requests have ended, the latest first, and when. */
	uint64_t recent_tenants[RECENT_TENANTS];
	kvy_time recent_times[RECENT_TENANTS];

	/* As the engine last reported them; zero and empty until it has. */
	uint64_t memory;
	uint32_t context_tokens;
	char no_reuse[MAX_NO_REUSE + 1];
};

#define ENGINE_STATS_INIT ((struct engine_stats){.load = KVY__LOAD__INIT})

/* True when the frontends should hear of it at once: the first speed, or another set-up. */
bool engine_stats_update(struct engine_stats *stats, const struct engine_report *report,
                         kvy_time now);
/* prefill is what the router expects of a request that has just come. */
void engine_stats_count(struct engine_stats *stats, unsigned requests, kvy_duration prefill,
                        kvy_time now);
Kvy__Load *engine_stats_load(struct engine_stats *stats, kvy_time now);
void engine_stats_note_tenant(struct engine_stats *stats, const uint8_t *tenant_id, kvy_time now);
/* How many of recent_tenants have used it in the last minute. */
size_t engine_stats_count_recent(const struct engine_stats *stats, kvy_time now);

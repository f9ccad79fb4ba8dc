/* The last quarter of an hour in short periods, for the status page's plots. No I/O. */
#pragma once

#include "frontend/observe/phases.h"

#define HISTORY_STEP (5 * SECOND)
#define HISTORY_PERIODS 180
/* Eight to a doubling from 0.1 ms, which is within 5% up to half an hour. */
#define HISTORY_BUCKETS 194

struct period {
	uint64_t requests, failures;
	uint64_t prompt_tokens, cached_tokens, completion_tokens;
	uint64_t block_hits, block_misses;
	uint32_t first_tokens[HISTORY_BUCKETS];
	double phase_times[PHASES]; /* summed over those */
};

struct history {
	int64_t first, last; /* numbers of periods */
	struct period periods[HISTORY_PERIODS];
};

void history_init(struct history *history, kvy_time now);
/* Moves on to the period that has this time. */
struct period *history_now(struct history *history, kvy_time now);
size_t history_length(const struct history *history);
/* Age 0 is the period under way. */
const struct period *history_at(const struct history *history, size_t age);

void period_add_first_token(struct period *period, kvy_duration time);
void period_add(struct period *sum, const struct period *period);
/* That phase's mean part in a time to first token; negative with none. */
kvy_duration period_phase(const struct period *period, enum phase phase);
/* The time to first token below which this share of the requests lay; negative with none. */
kvy_duration period_first_token(const struct period *period, double share);

#include "frontend/observe/history.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#define SHORTEST (0.1 * MILLISECOND)
#define BUCKETS_A_DOUBLING 8

void history_init(struct history *history, kvy_time now)
{
	memset(history, 0, sizeof(*history));
	history->first = history->last = now / HISTORY_STEP;
}

struct period *history_now(struct history *history, kvy_time now)
{
	int64_t number = now / HISTORY_STEP;

	history->last = MAX(history->last, number - HISTORY_PERIODS);
	while (history->last < number)
		history->periods[++history->last % HISTORY_PERIODS] = (struct period){0};
	return &history->periods[history->last % HISTORY_PERIODS];
}

size_t history_length(const struct history *history)
{
	return (size_t)MIN(history->last - history->first + 1, HISTORY_PERIODS);
}

const struct period *history_at(const struct history *history, size_t age)
{
	return &history->periods[((size_t)history->last - age) % HISTORY_PERIODS];
}

void period_add_first_token(struct period *period, kvy_duration time)
{
	double bucket = log2(fmax((double)time / SHORTEST, 1)) * BUCKETS_A_DOUBLING;

	period->first_tokens[(size_t)fmin(bucket, HISTORY_BUCKETS - 1)]++;
}

void period_add(struct period *sum, const struct period *period)
{
	sum->requests += period->requests;
	sum->failures += period->failures;
	sum->prompt_tokens += period->prompt_tokens;
	sum->cached_tokens += period->cached_tokens;
	sum->completion_tokens += period->completion_tokens;
	for (enum phase phase = 0; phase < PHASES; phase++)
		sum->phase_times[phase] += period->phase_times[phase];
	sum->block_hits += period->block_hits;
	sum->block_misses += period->block_misses;
	for (size_t i = 0; i < HISTORY_BUCKETS; i++)
		sum->first_tokens[i] += period->first_tokens[i];
}

static double count_first_tokens(const struct period *period)
{
	double count = 0;

	for (size_t i = 0; i < HISTORY_BUCKETS; i++)
		count += period->first_tokens[i];
	return count;
}

kvy_duration period_phase(const struct period *period, enum phase phase)
{
	double count = count_first_tokens(period);

	return count > 0 ? (kvy_duration)(period->phase_times[phase] / count) : -1;
}

kvy_duration period_first_token(const struct period *period, double share)
{
	double count = count_first_tokens(period), below = 0;

	for (size_t i = 0; count > 0 && i < HISTORY_BUCKETS; i++) {
		below += period->first_tokens[i];
		if (below >= share * count)
			return (kvy_duration)(SHORTEST *
			                      exp2(((double)i + 0.5) / BUCKETS_A_DOUBLING));
	}
	return -1;
}

#include "worker/blocks/bandwidth.h"
#include "base/memory.h"
#include "model/prefill_cost.h"

#include <sys/param.h>

#define FIRST_PULL_BYTES MIB
#define GROWTH 8 /* a pull is at most this many times all that was measured */

struct bandwidth_estimate {
	uint64_t bytes;
	kvy_duration latency;
	double rate;
};

void bandwidth_add(struct bandwidth *bandwidth, const struct bandwidth_sample *sample)
{
	bandwidth->samples[bandwidth->next++ % BANDWIDTH_SAMPLES] = *sample;
}

/* A wait for a connection or a disk delays one pull, so only the least latency is the link's. */
static struct bandwidth_estimate estimate_of(const struct bandwidth *bandwidth, kvy_time now)
{
	struct bandwidth_estimate estimate = {.latency = INT64_MAX};
	kvy_duration total = 0, moving = 1;

	for (size_t i = 0; i < BANDWIDTH_SAMPLES; i++) {
		const struct bandwidth_sample *sample = &bandwidth->samples[i];

		if (!sample->bytes || now - sample->ended > BANDWIDTH_MEMORY)
			continue;
		estimate.bytes += sample->bytes;
		estimate.latency = MIN(estimate.latency, sample->latency);
		total += sample->duration;
		moving += sample->duration - sample->latency;
	}
	if (total > bandwidth->evidence)
		estimate.rate = (double)estimate.bytes * SECOND / (double)moving;
	return estimate;
}

double bandwidth_rate(const struct bandwidth *bandwidth, kvy_time now)
{
	return estimate_of(bandwidth, now).rate;
}

size_t bandwidth_allow(const struct bandwidth *bandwidth, kvy_time now, struct recompute recompute,
                       size_t count)
{
	if (!recompute.block_time || !recompute.block_bytes)
		return count;
	struct bandwidth_estimate link = estimate_of(bandwidth, now);
	const struct prefill_costs costs = {
		.local = (double)count * (double)recompute.block_time / SECOND,
		.fixed = link.rate > 0 ? (double)link.latency / SECOND : 0,
		.bytes = (double)count * (double)recompute.block_bytes,
		.link_rate = link.rate,
	};
	uint64_t most = MAX(FIRST_PULL_BYTES, GROWTH * link.bytes);

	if (!prefill_choose(costs).fetches)
		return 0;
	return MIN(count, MAX(most / recompute.block_bytes, 1));
}

/* A link's speed, from the last pulls over it, and whether a pull beats recomputing. No I/O. */
#pragma once

#include "base/clock.h"

#include <stdbool.h>
#include <stddef.h>

#define BANDWIDTH_SAMPLES 8
/* Older samples count no more, so a link that was found slow is tried again. */
#define BANDWIDTH_MEMORY (5 * MINUTE)

struct bandwidth_sample {
	kvy_time ended;
	kvy_duration latency; /* until the first answer */
	kvy_duration duration;
	uint64_t bytes;
};

/* Zero the rest. */
struct bandwidth {
	kvy_duration
		evidence; /* pulls that took less together tell of scheduling, not of the link */
	struct bandwidth_sample samples[BANDWIDTH_SAMPLES];
	size_t next;
};

/* What one block costs the engine that wants it; zeros when that is not known. */
struct recompute {
	uint64_t block_bytes;
	kvy_duration block_time;
};

void bandwidth_add(struct bandwidth *bandwidth, const struct bandwidth_sample *sample);
/* In bytes a second; 0 while it is not measured. */
double bandwidth_rate(const struct bandwidth *bandwidth, kvy_time now);
/*
 * How many of count blocks to pull now: none when recomputing them is faster, and only some while
 * little is known of the link, so that finding it slow costs little.
 */
size_t bandwidth_allow(const struct bandwidth *bandwidth, kvy_time now, struct recompute recompute,
                       size_t count);

/* A replica as the router sees it: its speed, and the requests that it has. */
#pragma once

#include "base/clock.h"

#include "control.pb-c.h"

#include <stdbool.h>

struct candidate {
	uint16_t node;
	bool closed;   /* its node has no inbound port */
	uint64_t name; /* a hash of the node's, so that every frontend breaks ties alike */
	float pull_rate, relay_rate; /* bytes a second; 0 when not measured */

	/* These follow from the three functions below. */
	unsigned own, others; /* requests of this frontend, and of the rest */
	unsigned slots;
	unsigned capacity; /* requests that its engine is given at once */
	kvy_time busy_until;
	float request_time; /* seconds, as are the next two */
	float token_time;
	float byte_time;   /* to prefill a byte of text */
	float kv_bytes;    /* for a byte of text */
	float byte_tokens; /* for a byte of text */
	bool snapshots;    /* it resumes a prompt only where it has a snapshot */
	uint32_t layout;   /* as in Kvy__Load */
	float block_tokens, chunk_tokens, snapshot_bytes;

	/* Requests that wait for it although another replica has room. The queue counts them. */
	unsigned awaiting;
};

/* A heartbeat. What it counts beyond this frontend's requests belongs to the others. */
void candidate_hear(struct candidate *candidate, const Kvy__Load *load, kvy_time now);
void candidate_begin_request(struct candidate *candidate, kvy_duration prefill, kvy_time now);
void candidate_end_request(struct candidate *candidate);

static inline double candidate_requests(const struct candidate *candidate)
{
	return (double)candidate->own + candidate->others;
}

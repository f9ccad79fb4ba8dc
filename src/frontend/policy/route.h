/* Chooses the replica for a request. Free of I/O; the clock is an argument. */
#pragma once

#include "base/clock.h"
#include "frontend/policy/prefix_hash.h"
#include "frontend/state/directory.h"

#include "control.pb-c.h"

/* A replica as the router sees it. */
struct candidate {
	uint16_t node;
	bool closed;   /* its node has no inbound port */
	uint64_t name; /* a hash of the node's, so that every frontend breaks ties alike */
	float pull_rate, relay_rate; /* bytes a second; 0 when not measured */

	/* These follow from the three functions below. */
	unsigned own, others; /* requests of this frontend, and of the rest */
	unsigned slots;
	kvy_time busy_until;
	float request_time; /* seconds, as are the next two */
	float token_time;
	float byte_time; /* to prefill a byte of text */
	float kv_bytes;  /* for a byte of text */
	bool snapshots;  /* it resumes a prompt only where it has a snapshot */
};

/* A heartbeat. What it counts beyond this frontend's requests belongs to the others. */
void candidate_hear(struct candidate *candidate, const Kvy__Load *load, kvy_time now);
void candidate_begin_request(struct candidate *candidate, kvy_duration prefill, kvy_time now);
void candidate_end_request(struct candidate *candidate);

struct routing {
	const struct directory *directory;
	const struct prefix_hashes *prefixes;
	struct candidate *const *candidates;
	size_t serving; /* the first so many may take the request; at least one */
	size_t count;   /* the rest can only be pulled from */
	kvy_time now;
};

struct route_result {
	size_t index;
	kvy_duration prefill; /* the work that the request adds */
};

/* For the built-in engine: the lowest expected time to the first token. */
struct route_result route_by_time(const struct routing *routing);
/* For other engines: the longest prefix, among replicas not much busier than the least busy. */
struct route_result route_by_affinity(const struct routing *routing);

/* Chooses the replica for a request. */
#pragma once

#include "frontend/policy/prefix_hash.h"
#include "frontend/state/candidate.h"
#include "frontend/state/directory.h"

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
	size_t uncached;      /* bytes of its text that will have to be computed */
};

/* For the built-in engine: the lowest expected time to the first token. */
struct route_result route_by_time(const struct routing *routing);
/* For other engines: the longest prefix, among replicas not much busier than the least busy. */
struct route_result route_by_affinity(const struct routing *routing);

/* What the prompt would cost on one replica. */
struct route_estimate {
	double wait, work; /* seconds */
	/* Bytes of its text: that the replica can resume from; has blocks of; that nobody holds. */
	size_t held, stored, uncached;
};

struct route_comparison {
	size_t index; /* as route_by_time() chooses */
	struct route_estimate chosen, given;
};

/* The best of the serving replicas beside a given one, with one look at the directory. */
struct route_comparison route_compare(const struct routing *routing, const struct candidate *given);
/* At most an hour. */
kvy_duration route_duration(double seconds);

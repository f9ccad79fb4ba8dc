/*
 * Replays requests on a simulated fleet. The prefix hashes, router, directory, stores and indexes
 * are the real ones; engines, links and the clock are not.
 */
#pragma once

#include "frontend/policy/route.h"
#include "worker/directory/prefix_index.h"

#define MAX_WORKERS 64

struct trace_request {
	kvy_time arrives;
	kvy_duration decoding;
	struct digest *keys;
	uint64_t *hints;
	size_t blocks;
	struct prefix_hashes prefixes;

	/* Of the last replay. */
	size_t worker, held;
	bool has_begun; /* its prefill, so that `held` is known */
};

struct trace {
	struct trace_request *requests;
	size_t count;
};

struct replay_worker {
	struct replay *replay;
	struct candidate candidate;
	struct store *store;
	struct prefix_index *prefixes;
	struct replay_request *queue, *decoding;
	size_t requests, prefilled_blocks;
	bool draining; /* it gets no new requests */
	bool stopped;  /* nor can it be pulled from */
};

struct replay {
	struct trace *trace;
	const char *policy;
	bool pulls;
	struct directory *directory;
	struct replay_worker workers[MAX_WORKERS];
	size_t worker_count;

	kvy_time now;
	size_t submitted, in_flight, references, hits;
	double waited;
};

/* A JSON list of [milliseconds, output tokens, [block ids]]. Its count is 0 if that fails. */
struct trace trace_load(const char *path);

/* policy is routed, pulling, hashed or round-robin. Exits on failure. */
struct replay *replay_create(struct trace *trace, const char *policy, size_t workers,
                             uint64_t blocks);
void replay_destroy(struct replay *replay);
/* One tick. False once every request has ended. */
bool replay_step(struct replay *replay);

/* Stores an empty block, which takes one page. parent may be NULL. */
bool replay_put(struct replay_worker *worker, const struct block_name *name,
                const struct digest *parent);
void replay_stop_worker(struct replay_worker *worker);

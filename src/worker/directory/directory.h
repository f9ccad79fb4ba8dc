/*
 * The worker's side of the block directory. It gives the block service its hooks, and binds the
 * prefix hashes of the requests under way to the blocks that their engine looks up.
 */
#pragma once

#include "base/table.h"
#include "worker/directory/block_events.h"
#include "worker/directory/directory_client.h"

/* A request that an engine is serving under a grant. */
struct active_prompt {
	struct digest grant;
	struct prompt_hashes hashes;
	const struct recompute *recompute;
	const Kvy__Load *load;    /* of its replica */
	struct split_wait *split; /* or NULL */
	uint64_t *chain;          /* the hints of its blocks, from the engine's first lookup */
	size_t length;

	/* Of its first lookup: the leading blocks that were in memory, and here at all. */
	bool was_looked_up;
	size_t in_memory, held;
	bool declined_pull; /* a peer had more, and recomputing was quicker */
	UT_hash_handle hh;
};

/* Starts zeroed. */
struct worker_directory {
	struct block_service *blocks;
	struct block_events *events;
	struct directory_client *client;
	struct active_prompt *prompts;
	struct block_watch *watches; /* see warm/watches.h */
};

/* Before worker_directory_start() and after _stop(), they find nobody and announce nothing. */
struct block_hooks worker_directory_hooks(struct worker_directory *directory);
void worker_directory_start(struct worker_directory *directory, struct loop *loop, struct bus *bus,
                            struct block_service *blocks, uint64_t boot);
/* Call bus_stop() first. */
void worker_directory_stop(struct worker_directory *directory);

/* Between these, lookups under the prompt's grant bind its hashes, and pull only if that pays. */
void worker_directory_begin_prompt(struct worker_directory *directory,
                                   struct active_prompt *prompt);
void worker_directory_end_prompt(struct worker_directory *directory, struct active_prompt *prompt);
/* The slowest place that this many leading blocks came from: "ram", "disk" or "peer". */
const char *active_prompt_tier(const struct active_prompt *prompt, size_t blocks);
/* The engine's reason for a miss, unless the worker knows a better one. */
const char *active_prompt_miss(const struct active_prompt *prompt, const char *reason);
/* Announces the hashes of a request to an engine that has a cache of its own. */
void worker_directory_remember(struct worker_directory *directory,
                               const struct prompt_hashes *hashes);

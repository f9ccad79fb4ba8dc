/*
 * The inside of staging.h. Events only change state and wake the cache, whose next turn acts on
 * it, so that neither a supplier nor a watcher is ever entered from inside its own call.
 */
#pragma once

#include "checkpoint/donors.h"
#include "checkpoint/staging.h"

struct checkpoint_cache {
	struct loop *loop;
	char *directory;
	int lock;
	uint64_t budget;
	struct pool *pool;
	struct timer *turn;
	struct transfer *transfers;
	size_t slots;   /* of the window, in use */
	bool admitting; /* one transfer at a time may take room and collect */
	bool syncing;   /* and one may sync early */
	const char *shared_roots;
	struct pool *inspectors;
};

struct staging {
	/* It has one or the other. */
	struct transfer *transfer;
	struct inspection *inspection;
	struct chunk_supplier supplier;
	struct staging_watcher watcher;
	struct timer *report;
	bool ended;
	char *failure;
	char *trouble;
	uint64_t bytes;
	char **entries;
	size_t entry_count;
	struct staging *prev, *next;
};

enum transfer_phase {
	TRANSFER_IDLE,
	TRANSFER_FETCHING_MANIFEST,
	TRANSFER_ADMITTING,
	TRANSFER_FILLING,
	TRANSFER_SEALING,
	TRANSFER_STOPPING, /* until the pool has let go of it */
};

/* The work on one revision, for all the stagings that want it. */
struct transfer {
	struct checkpoint_cache *cache;
	struct digest revision;
	char *directory;
	uint64_t id;
	struct manifest *sealed; /* of the tree, since a run left it whole */
	struct staging *stagings;
	enum transfer_phase phase;
	bool working; /* being admitted or sealed on the pool */
	bool syncing; /* on the pool, while it fills */
	bool succeeded;
	struct fetch *fetches;
	size_t fetch_count;
	void *manifest; /* fetched and verified, not yet stored */
	size_t manifest_size;
	struct tree *tree;
	struct donors *donors;
	uint64_t next_chunk; /* all before it are claimed or held */
	uint64_t held_bytes;
	uint64_t synced_bytes; /* how many were held when the last sync began */
	uint64_t absent_bytes;
	uint64_t stored_bytes;
	struct transfer *prev, *next;
};

void checkpoint_cache_wake(struct checkpoint_cache *cache);
void checkpoint_cache_submit(struct checkpoint_cache *cache, loop_task *work, loop_task *done,
                             void *context);
void checkpoint_cache_enlist(struct checkpoint_cache *cache, struct staging *staging,
                             const struct digest *revision);
/* failure is NULL when the transfer's tree is whole. Does nothing to one that has ended. */
void staging_end(struct staging *staging, const char *failure);

/* The first staging that has not ended, whose supplier is the one that is asked; or NULL. */
struct staging *transfer_leader(const struct transfer *transfer);
/* Does what can be done now, with at most `share` slots in all and `vacant` new ones. */
void transfer_advance(struct transfer *transfer, size_t share, size_t vacant);
/* Ends every staging that waits for it. */
void transfer_end(struct transfer *transfer, const char *failure);
/* Drops what a run needed. Nothing of it may be on the pool. */
void transfer_reset(struct transfer *transfer);

/* Takes a slot until the chunk, or FETCH_MANIFEST, is here. */
void fetch_start(struct transfer *transfer, uint64_t chunk);
/* Puts the question for each fetch that needs a supplier. */
void fetches_ask(struct transfer *transfer, struct staging *leader);
/* Gives up all but the `keep` oldest fetches and those that are on the pool. */
void fetches_trim(struct transfer *transfer, size_t keep);
/* Leaves no fetch that refers to the staging. */
void fetches_withdraw(struct staging *staging);

/* Looks for the revision at its origin, and enlists the staging if it is not there. */
bool inspection_start(struct checkpoint_cache *cache, struct staging *staging,
                      const struct digest *revision, const struct checkpoint_paths *origin);
void inspection_release(struct inspection *inspection);
uint64_t inspection_bytes(const struct inspection *inspection);
const char *inspection_entry(const struct inspection *inspection, size_t index);

/*
 * The inside of staging.h. Events only change state and wake the cache, whose next turn acts on
 * it, so that neither a downloader nor a watcher is ever entered from inside its own call.
 */
#pragma once

#include "checkpoint/dedup.h"
#include "checkpoint/staging.h"

struct checkpoint_cache {
	struct loop *loop;
	char *directory;
	int lock;
	uint64_t budget;
	struct pool *pool;
	struct timer *turn;
	struct checkpoint_transfer *transfers;
	size_t slots;   /* of the window, in use */
	bool admitting; /* one transfer at a time may take room and collect */
	bool syncing;   /* and one may sync early */
	struct evictable_files evictable;
	uint64_t reserved_bytes; /* of the disk, for the transfers that are admitted */
	const char *shared_roots;
	struct pool *in_place_pool;
};

struct staging {
	/* It has one or the other. */
	struct checkpoint_transfer *transfer;
	struct in_place_check *in_place;
	struct chunk_downloader downloader;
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
struct checkpoint_transfer {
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
	struct checkpoint_tree *tree;
	struct dedup_index *dedup;
	uint64_t next_chunk; /* all before it are claimed or held */
	uint64_t held_bytes;
	uint64_t synced_bytes; /* how many were held when the last sync began */
	uint64_t absent_bytes;
	uint64_t stored_bytes;
	struct checkpoint_transfer *prev, *next;
};

void checkpoint_cache_wake(struct checkpoint_cache *cache);
/* Brings reserved_bytes up to date. */
void checkpoint_cache_reserve(struct checkpoint_cache *cache);
void checkpoint_cache_submit(struct checkpoint_cache *cache, loop_task *work, loop_task *done,
                             void *context);
void checkpoint_cache_attach(struct checkpoint_cache *cache, struct staging *staging,
                             const struct digest *revision);
/* failure is NULL when the transfer's tree is whole. Does nothing to one that has ended. */
void staging_end(struct staging *staging, const char *failure);

/* The first staging that has not ended, whose downloader is the one that is asked; or NULL. */
struct staging *transfer_leader(const struct checkpoint_transfer *transfer);
/* Does what can be done now, with at most `share` slots in all and `vacant` new ones. */
void transfer_advance(struct checkpoint_transfer *transfer, size_t share, size_t vacant);
/* Ends every staging that waits for it. */
void transfer_end(struct checkpoint_transfer *transfer, const char *failure);
/* Drops what a run needed. Nothing of it may be on the pool. */
void transfer_reset(struct checkpoint_transfer *transfer);

/* Takes a slot until the chunk, or FETCH_MANIFEST, is here. */
void fetch_start(struct checkpoint_transfer *transfer, uint64_t chunk);
/* Puts the question for each fetch that needs a downloader. */
void fetches_ask(struct checkpoint_transfer *transfer, struct staging *leader);
/* Gives up all but the `keep` oldest fetches and those that are on the pool. */
void fetches_trim(struct checkpoint_transfer *transfer, size_t keep);
/* Leaves no fetch that refers to the staging. */
void fetches_withdraw(struct staging *staging);

/* Looks for the revision at its origin, and attaches the staging if it is not there. */
bool in_place_start(struct checkpoint_cache *cache, struct staging *staging,
                    const struct digest *revision, const struct checkpoint_paths *origin);
void in_place_release(struct in_place_check *in_place);
uint64_t in_place_bytes(const struct in_place_check *in_place);
const char *in_place_entry(const struct in_place_check *in_place, size_t index);

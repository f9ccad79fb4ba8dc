/* A worker's content-addressed store of checkpoints, and the transfers that fill it. On a loop. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "checkpoint/disk.h"
#include "checkpoint/scan.h"
#include "loop/loop.h"

#define FETCH_MANIFEST UINT64_MAX

struct fetch;

/* Where chunks come from. */
struct chunk_downloader {
	/*
	 * Asks for a chunk, or for FETCH_MANIFEST, and returns a handle for `cancel`. Later, never
	 * at once, it calls one of the fetch_ functions below, unless it was cancelled.
	 */
	void *(*fetch)(void *context, struct fetch *fetch, const struct digest *revision,
	               uint64_t chunk);
	void (*cancel)(void *context, void *handle);
	void *context;
};

/* Takes over data, which came from malloc and is not yet trusted. */
void fetch_deliver(struct fetch *fetch, void *data, size_t size);
/* The same for a chunk that the downloader has found to match fetch_chunk(). */
void fetch_deliver_verified(struct fetch *fetch, void *data);
const struct chunk *fetch_chunk(const struct fetch *fetch);
/* One that is not final, such as a lost connection, is retried for as long as the staging lasts. */
void fetch_fail(struct fetch *fetch, const char *cause, bool final);

/* budget is in bytes; 0 for none. */
struct checkpoint_cache *checkpoint_cache_open(struct loop *loop, const char *directory,
                                               uint64_t budget, struct error *error);
/* Every staging must have been released. Safe on NULL. */
void checkpoint_cache_close(struct checkpoint_cache *cache);
/* The first 8 bytes, big-endian, of each revision that is on the disk, whole or in part. */
size_t checkpoint_cache_list(const struct checkpoint_cache *cache, uint64_t *revisions,
                             size_t capacity);
/* Lets revisions under these directories be used in place. roots outlives it, and may be NULL. */
void checkpoint_cache_share(struct checkpoint_cache *cache, const char *roots);

/* Other files on the cache's disk, which give way to checkpoints. Called from any thread. */
struct evictable_files {
	uint64_t (*bytes)(void *context);
	/* Changes how many free bytes they must leave to checkpoints that are on their way. */
	void (*reserve)(void *context, int64_t change);
	/* Evicts until those bytes are free, or returns false. Blocks. */
	bool (*evict)(void *context);
	void *context;
};

/* Before the first staging. */
void checkpoint_cache_set_evictable(struct checkpoint_cache *cache,
                                    const struct evictable_files *evictable);

/* A revision that is staged, or on its way. Valid until the next turn of the loop. */
struct cached_revision {
	const struct digest *revision;
	uint64_t transfer; /* random, for each time that it is staged */
	bool whole;
};

size_t checkpoint_cache_revisions(const struct checkpoint_cache *cache,
                                  struct cached_revision *revisions, size_t capacity);
/* Fills in *extent only for PRESENCE_HERE, a chunk of a cached revision that has been verified. */
enum presence checkpoint_cache_find(const struct checkpoint_cache *cache,
                                    const struct digest *revision, uint64_t chunk,
                                    struct extent *extent);

struct staging_watcher {
	/* Once, never before staging_start() returns. failure is NULL when the files are whole. */
	void (*done)(void *context, const char *failure);
	void *context;
};

/*
 * Brings a revision here, from the chunks that are already verified on, and keeps it from being
 * collected until it is released. Several stagings may want the same revision at once. If
 * origin, which may be NULL, lies under the shared roots and is that revision, nothing is copied.
 */
struct staging *staging_start(struct checkpoint_cache *cache, const struct digest *revision,
                              const struct checkpoint_paths *origin,
                              const struct chunk_downloader *downloader,
                              const struct staging_watcher *watcher);
/* Cancels a transfer, and keeps what it has verified. Safe on NULL and inside `done`. */
void staging_release(struct staging *staging);

/* Bytes that are here and verified. */
uint64_t staging_bytes(const struct staging *staging);
/* Why the last fetch is being retried, or NULL while chunks arrive. */
const char *staging_trouble(const struct staging *staging);
/* After success: the absolute path of the operator's index'th path, or NULL past the last. */
const char *staging_entry(const struct staging *staging, size_t index);
/* Whether it uses the files where they lie, on shared storage. False for NULL. */
bool staging_is_in_place(const struct staging *staging);
/* After success: false when files that are used in place have changed. Safe on NULL. Blocks. */
bool staging_is_intact(const struct staging *staging, struct error *error);

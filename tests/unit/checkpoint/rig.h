/* A cache in "cache", and downloaders that answer from real sources, in a shuffled order. */
#pragma once

#include "checkpoint/staging.h"
#include "files.h"

#include <string.h>

#define RIG_SUITE(name) TestSuite(name, .init = rig_start, .fini = rig_stop)
#define RUN_UNTIL(condition)                                                                       \
	for (kvy_time give_up = clock_now() + 2 * MINUTE; !(condition);)                           \
	rig_step(give_up)

/* One staging, with a downloader and a watcher of its own. */
struct staging_order {
	struct source *source;
	const void *manifest; /* served in place of the source's */
	size_t manifest_size;
	/* Faults. */
	unsigned loss_percent; /* any at all loses the first question too */
	unsigned bad_copies;   /* how many chunks, or manifests, arrive damaged */
	bool bad_manifests;
	bool stalls;
	unsigned stall_after; /* chunks */
	const char *refusal;
	bool release_when_done;
	/* What happened. */
	struct staging *staging;
	unsigned asked, chunks_sent, manifests_sent, cancelled, waiting, reports;
	char failure[2048]; /* empty on success */
};

extern struct checkpoint_rig {
	struct loop *loop;
	struct checkpoint_cache *cache;
	unsigned waiting, most_waiting; /* questions, over all downloaders */
	uint64_t free_bytes;            /* what the disk claims to have, unless 0 */
	bool syncs_fail;
} rig;

void rig_start(void);
void rig_stop(void);
void rig_reopen(uint64_t budget);
void rig_step(kvy_time give_up);

void order_start(struct staging_order *order);
/* Asserts that it succeeds. */
void order_finish(struct staging_order *order);
void order_release(struct staging_order *order);
/* Stages the paths and releases them. Returns how many chunks were sent. */
unsigned stage(const struct checkpoint_paths *paths);
/* Where a name of their manifest lies in the cache, until the next call. */
const char *staged_path(const struct checkpoint_paths *paths, const char *name);

/*
 * The mirror's side that blocks: it reads the bucket's entries in order, and notices when the
 * bucket is no longer the one that they came from. For one thread at a time.
 */
#pragma once

#include "base/digest.h"
#include "bus/bucket.h"
#include "records/records.h"

struct follower {
	struct bucket *bucket;
	void (*deliver)(void *context, struct bucket_entry *entry); /* takes over the entry */
	void *context;
	uint64_t origin; /* a revision is this plus a sequence number */

	uint64_t followed; /* the last sequence number that has been fetched */
	/* The newest entry of each kind, by which the bucket is recognised after an outage. */
	struct follower_anchor {
		uint64_t sequence;
		struct digest key, data;
	} anchors[RECORD_KINDS];
	kvy_time synced;           /* when it last caught up */
	enum bucket_status status; /* of the last sync, or of a later write that got no answer */
	bool was_gone;

	const char *directory, *cluster; /* for high_water.h; NULL to keep no mark */
	uint64_t high_water;             /* as last saved, or tried */
};

/* For each entry of bucket_open(). */
void follower_note(struct follower *follower, const struct bucket_entry *entry);
/* Delivers what is new. BUCKET_GONE also when the bucket went back, or is another one. */
enum bucket_status follower_sync(struct follower *follower, struct bucket_state *state);
/* bucket_write(), then delivers all up to its outcome. Fails at once after a silence. */
enum bucket_status follower_write(struct follower *follower, struct bucket_entry entry,
                                  bool replaces_tombstone);

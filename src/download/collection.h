/* Which downloads leave the cache. No I/O. */
#pragma once

#include "download/remote.h"

#define UNUSED_DOWNLOAD_SECONDS (24 * 3600)

struct cached_download {
	struct remote_key key;
	uint64_t bytes;
	int64_t used; /* Unix time */
	bool is_whole;
	bool is_referenced; /* by a model, or by a download's record */
	bool is_leased;
	bool is_evicted; /* the result */
};

struct collection_demand {
	uint64_t budget;    /* 0 for none */
	uint64_t incoming;  /* bytes that must fit in the budget too */
	uint64_t shortfall; /* of free disk */
	int64_t now;
};

enum collection_result {
	COLLECTION_FITS,
	COLLECTION_OVER_BUDGET,
	COLLECTION_DISK_FULL,
};

/*
 * Sorts the entries, and marks those to evict. What nothing refers to goes at once if it is
 * partial, and otherwise after a day or when its room is needed. A model's files go only for the
 * budget's sake, the least recently used first. If that would not be enough, they all stay.
 */
enum collection_result collection_plan(struct cached_download *entries, size_t count,
                                       const struct collection_demand *demand);
bool collection_is_garbage(const struct cached_download *entry, int64_t now);

/*
 * When each key was last set or deleted on this worker, which outlives the value: a peer may still
 * hold an older one. The caller locks.
 */
#pragma once

#include "base/digest.h"

#include <uthash.h>

/* One tenant's. */
struct write_time_list {
	struct write_time *table; /* oldest first */
	struct write_time_list *prev, *next;
};

struct write_times {
	size_t count, limit;
	struct write_time_list *lists; /* a ring, from the one that is next to give way */
	size_t list_count;
	uint64_t salt;
};

/* Past the limit, old write times go, but each list keeps its last limit / list_count. */
void write_times_init(struct write_times *write_times, size_t limit);
void write_times_finish(struct write_times *write_times);
/* The list must be zeroed, and outlive the write times. */
void write_times_add_list(struct write_times *write_times, struct write_time_list *list);

void write_times_set(struct write_times *write_times, struct write_time_list *list,
                     const struct digest *key, uint64_t stamp);
/* 0 for a key that has none. */
uint64_t write_times_get(const struct write_times *write_times, const struct write_time_list *list,
                         const struct digest *key);

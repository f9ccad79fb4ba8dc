/* A removed record stays as a tombstone, so that every mirror learns of it. These bound them. */
#pragma once

#include "records/records.h"

#define TOMBSTONES_KEPT 1024
/* A mirror that is cut off for longer may miss a removal, which it then reports as a loss. */
#define TOMBSTONE_LIFETIME HOUR

struct record_list {
	struct record **items; /* for the caller to free */
	size_t count;
};

/*
 * Those that may be erased, oldest first: all but the newest TOMBSTONES_KEPT, once this process has
 * known them for their lifetime. The newest record of a kind is never among them, since it carries
 * the kind's revision. opened stands for a record's `changed` of 0.
 */
struct record_list tombstones_expired(const struct records *records, kvy_time opened, kvy_time now);
/* Every stored record, the likeliest to have been erased first: tombstones by age, then the rest.
 */
struct record_list tombstones_then_values(const struct records *records);

/* The revisions that lie in a cache's directory, and the room that they take. Blocks. */
#pragma once

#include "checkpoint/tree.h"

/* A revision that is in use, and so is never collected. */
struct claim {
	struct digest revision;
	uint64_t stored_bytes; /* when whole; 0 until it is known */
	uint64_t absent_bytes; /* yet to be written */
};

struct stored_revision {
	struct digest revision;
	char *directory;
	int64_t last_used;
	uint64_t bytes;
	bool claimed;
};

struct inventory {
	const char *directory;
	struct stored_revision *revisions; /* least recently used first */
	size_t count;
	uint64_t promised_bytes; /* of the disk, to transfers under way */
};

/* Lists every revision but `except`. */
void inventory_take(struct inventory *inventory, const char *directory, const struct digest *except,
                    const struct claim *claims, size_t claim_count);
void inventory_finish(struct inventory *inventory);

/*
 * Removes unclaimed revisions until the tree fits both the disk and the budget (0 for none). When
 * even that would not do, it removes none.
 */
bool inventory_make_room(struct inventory *inventory, const struct tree *tree, uint64_t budget,
                         struct error *error);

/* The revisions that lie in a cache's directory, and the room that they take. Blocks. */
#pragma once

#include "checkpoint/staging.h"
#include "checkpoint/tree.h"

/* A revision that is in use, and so is never collected. */
struct gc_root {
	struct digest revision;
	uint64_t stored_bytes; /* when whole; 0 until it is known */
	uint64_t absent_bytes; /* yet to be written */
};

struct stored_revision {
	struct digest revision;
	char *directory;
	int64_t last_used;
	uint64_t bytes;
	bool in_use;
};

struct checkpoint_gc {
	const char *directory;
	struct stored_revision *revisions; /* least recently used first */
	size_t count;
	uint64_t promised_bytes; /* of the disk, to transfers under way */
	uint64_t reserved_bytes; /* by gc_make_room(), for the caller to give back */
};

/* Lists every revision but `except`. */
void gc_scan(struct checkpoint_gc *gc, const char *directory, const struct digest *except,
             const struct gc_root *gc_roots, size_t gc_root_count);
void gc_finish(struct checkpoint_gc *gc);

/*
 * Removes unused revisions until the tree fits both the disk and the budget (0 for none), and then
 * evictable files. When even that would not do, it removes nothing.
 */
bool gc_make_room(struct checkpoint_gc *gc, const struct checkpoint_tree *tree, uint64_t budget,
                  const struct evictable_files *evictable, struct error *error);

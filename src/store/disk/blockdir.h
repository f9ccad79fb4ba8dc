/*
 * Blocks as files. Every call may block. One thread at a time may change the directory. A payload's
 * runs are whole pages, but for the length of the last.
 */
#pragma once

#include "store/disk/record.h"

/* Creates and locks the directory. */
struct blockdir *blockdir_open(const char *path, struct error *error);
void blockdir_close(struct blockdir *disk);

struct blockdir_visitor {
	void (*folder)(void *context, const struct store_owner *owner);
	/* Optional. Follows its folder. A file is removed when this returns false. */
	bool (*file)(void *context, const struct block_record *record);
	void *context;
};

/* Reads names only. Removes what an interrupted write left behind. */
bool blockdir_scan(struct blockdir *disk, const struct blockdir_visitor *visitor,
                   struct error *error);

/* Of its file system, in bytes. */
struct blockdir_space {
	uint64_t free;
	uint64_t margin; /* how much of that blocks should leave alone */
};

struct blockdir_space blockdir_measure(struct blockdir *disk);
/* Whether path lies on the same file system. */
bool blockdir_is_beside(const struct blockdir *disk, const char *path);

/* Syncs a durable record. After a failure other than KVY_UNKNOWN, the file does not exist. */
kvy_status blockdir_write(struct blockdir *disk, const struct block_record *record,
                          struct store_span payload);
/*
 * Verifies every byte, and keeps them in payload unless that is NULL. KVY_MISS_QUARANTINED means
 * that the file is damaged or gone, and KVY_IO_ERROR that trying again may work.
 */
kvy_status blockdir_read(struct blockdir *disk, const struct block_record *record,
                         const struct store_span *payload);
/* Syncs a file that exists, and marks it durable. */
kvy_status blockdir_make_durable(struct blockdir *disk, const struct block_record *record);
/* Whether the file is gone or has the wrong length. */
bool blockdir_is_cut(struct blockdir *disk, const struct block_record *record);
/* False when the file may still be there. */
bool blockdir_remove(struct blockdir *disk, const struct block_record *record);
/* Removes all of an owner's blocks for good, or returns false. */
bool blockdir_purge(struct blockdir *disk, const struct store_owner *owner);

/* The checksum that a payload has under a name. */
uint32_t span_checksum(const struct block_name *name, struct store_span payload);

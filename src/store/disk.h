/* Blocks as files. Every call may block. One thread at a time may change the directory. */
#pragma once

#include "store/record.h"

/* Creates and locks the directory. */
struct disk *disk_open(const char *path, struct error *error);
void disk_close(struct disk *disk);

struct disk_visitor {
	void (*folder)(void *context, const struct store_owner *owner);
	/* Follows its folder. A file is removed when this returns false. */
	bool (*file)(void *context, const struct record *record);
	void *context;
};

/* Reads names only. Removes what an interrupted write left behind. */
bool disk_scan(struct disk *disk, const struct disk_visitor *visitor, struct error *error);
/* The bytes that can be written while leaving the file system some room. */
uint64_t disk_spare_bytes(struct disk *disk);

/* Syncs a durable record. After a failure other than KVY_UNKNOWN, the file does not exist. */
kvy_status disk_write(struct disk *disk, const struct record *record, struct store_span payload);
/*
 * Verifies every byte. The runs are whole pages, but for the last one's length.
 * KVY_MISS_QUARANTINED means that the file is damaged or gone, and KVY_IO_ERROR that trying again
 * may work.
 */
kvy_status disk_read(struct disk *disk, const struct record *record, struct store_span payload);
/* Syncs a file that exists, and marks it durable. */
kvy_status disk_make_durable(struct disk *disk, const struct record *record);
/* Whether the file is gone or has the wrong length. */
bool disk_is_cut(struct disk *disk, const struct record *record);
void disk_remove(struct disk *disk, const struct record *record);
/* Removes all of an owner's blocks for good, or returns false. */
bool disk_purge(struct disk *disk, const struct store_owner *owner);

/* The checksum that a payload has under a name. */
uint32_t span_checksum(const struct block_name *name, struct store_span payload);

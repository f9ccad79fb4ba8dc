/* What both ends of a transfer ask of a file. All of it blocks. */
#pragma once

#include "checkpoint/manifest.h"

#include <sys/stat.h>

/* Differs once a file has been written to or replaced. Stored, in the host's byte order. */
struct stamp {
	uint64_t inode;
	uint64_t size;
	int64_t modified[2]; /* seconds, nanoseconds */
	int64_t changed[2];
};

struct stamp stamp_of(const struct stat *status);
bool stamp_equals(const struct stamp *left, const struct stamp *right);
/* As they are after a new link or mode, or a write whose mtime was put back. */
bool stamp_equals_but_for_ctime(const struct stamp *left, const struct stamp *right);

/* Where a chunk lies. */
struct extent {
	char *path; /* for the receiver to free */
	uint64_t offset;
	size_t size;
	struct stamp stamp; /* that the file must still have, unless its size is 0 */
};

enum presence {
	PRESENCE_NONE,
	PRESENCE_COMING,
	PRESENCE_HERE,
};

/* Starts reading it ahead. -1 when the file is gone or has changed. */
int extent_open(const struct extent *extent);

/* Never waits for a writer, should the path have become a FIFO. */
int disk_open(const char *path, int access);
/* False with errno set; ENODATA when the file ends early. */
bool disk_read(int fd, void *data, size_t size, uint64_t offset);
bool disk_write(int fd, const void *data, size_t size, uint64_t offset);
/* Sets to `mark` the byte of each chunk of the file's first `size` bytes that is not all hole. */
void disk_mark_data(int fd, uint64_t size, uint8_t *chunks, uint8_t mark);

/* A small file of a version byte, a SHA-256 and a payload. Reading fails on any other content. */
bool record_read(const char *path, void *payload, size_t size);
bool record_write(const char *path, const void *payload, size_t size, struct error *error);

/* A checkpoint where it lies, hashed and ready to be sent. Open and read block. */
#pragma once

#include "checkpoint/disk.h"
#include "checkpoint/scan.h"

#include <stdatomic.h>

/* Shared with the threads that hash. */
struct hash_progress {
	atomic_uint_fast64_t hashed, total; /* bytes */
	atomic_bool cancel;
};

/* Hashes what cache_directory does not already know. progress may be NULL. */
struct source *source_open(const struct checkpoint_paths *paths, const char *cache_directory,
                           struct hash_progress *progress, struct error *error);
void source_close(struct source *source); /* safe on NULL */

const struct digest *source_revision(const struct source *source);
uint64_t source_bytes(const struct source *source);
const void *source_manifest(const struct source *source, size_t *size);
/* What to give an engine for the index'th path, or NULL past the last. */
const char *source_entry(const struct source *source, size_t index);
/* Whether the files are still those that were hashed. Blocks. */
bool source_is_unchanged(const struct source *source, struct error *error);
/* False for an index out of range. */
bool source_find(const struct source *source, uint64_t index, struct extent *extent);
/*
 * A chunk by its place in the manifest, for the caller to free. NULL for an index out of range or
 * a file that has changed. Any number of threads may read at once.
 */
void *source_read_chunk(struct source *source, uint64_t index, size_t *size, struct error *error);

/* A checkpoint where it lies, hashed and ready to be sent. Open and read block. */
#pragma once

#include "base/digest.h"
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
/*
 * A chunk by its place in the manifest, for the caller to free. NULL for an index out of range or
 * a file that has changed. Any number of threads may read at once.
 */
void *source_read_chunk(struct source *source, uint64_t index, size_t *size, struct error *error);

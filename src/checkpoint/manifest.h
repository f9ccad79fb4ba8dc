/* The list of a checkpoint's files and chunks. docs/formats.md gives the format. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

#include "manifest.pb-c.h"

#define CHUNK_BYTES (4 * MIB)
#define MANIFEST_MAX_BYTES (64 * MIB)

#define CHECKPOINT_MAX_BYTES (6144 * GIB)
#define CHECKPOINT_MAX_NAMES 32768
#define CHECKPOINT_MAX_ENTRIES 4096
#define CHECKPOINT_MAX_DEPTH 32
#define CHECKPOINT_MAX_PATH 1024

/* Valid: every path stays inside the staged directory, and none collides with another. */
struct manifest {
	Kvy__Manifest *message;
	uint64_t bytes;
	uint64_t chunk_count;
	uint64_t *first_chunks; /* of each file, then chunk_count */
};

struct chunk {
	size_t file;
	uint64_t offset; /* in that file */
	size_t size;
	struct digest *digest;
};

/* Takes over a message whose parts came from malloc, even when it fails. */
struct manifest *manifest_adopt(Kvy__Manifest *message, struct error *error);
struct manifest *manifest_decode(const void *data, size_t size, struct error *error);
/* For the caller to free. */
uint8_t *manifest_encode(const Kvy__Manifest *message, size_t *size);
void manifest_free(struct manifest *manifest); /* safe on NULL */

/* index is below chunk_count. Chunks are numbered through the files, in order. */
struct chunk manifest_chunk(const struct manifest *manifest, uint64_t index);

static inline uint64_t chunks_in(uint64_t bytes)
{
	return bytes / CHUNK_BYTES + (bytes % CHUNK_BYTES != 0);
}

/* What a manifest records for these bytes. */
struct digest chunk_digest(const void *data, size_t size);
/* All zeros: it is never sent, and takes no room. */
bool chunk_is_blank(const struct chunk *chunk);
bool chunk_matches(const struct chunk *chunk, const void *data, size_t size);

/* Whether it is relative, with at most so many names, none of them empty, ".", ".." or too long. */
bool path_stays_inside(const char *path, int max_names);

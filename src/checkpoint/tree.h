/*
 * One revision's directory in a cache. Every function blocks. No progress is recorded while it
 * fills: after an interruption, whatever is not a hole is verified again.
 */
#pragma once

#include "checkpoint/disk.h"

enum chunk_state {
	CHUNK_ABSENT,
	CHUNK_UNCHECKED, /* bytes are there, and nothing vouches for them */
	CHUNK_CLAIMED,   /* being verified, copied or fetched */
	CHUNK_HELD,
};

struct checkpoint_tree {
	char *directory;
	struct manifest *manifest;
	struct stamp *stamps; /* for each file, from the seal */
	bool *intact;         /* for each file, whether it is as the seal left it */
	bool whole;           /* all of them are */
	uint8_t *chunks;      /* an enum chunk_state each */
	/* As the survey found them. */
	uint64_t held_bytes;
	uint64_t absent_bytes;
	uint64_t stored_bytes; /* the room that it takes when whole */
};

/* For the caller to free. */
char *tree_directory(const char *checkpoint_cache_directory, const struct digest *revision);
char *tree_path(const char *directory, const char *name);

/* NULL unless a manifest with that digest is stored there. */
struct manifest *tree_load_manifest(const char *directory, const struct digest *revision);
bool tree_save_manifest(const char *directory, const void *data, size_t size, struct error *error);
void tree_mark_used(const char *directory);
/* In nanoseconds since the epoch; 0 for never. */
int64_t tree_last_used(const char *directory);

/* Finds out what is there, and writes nothing. Takes over the manifest. */
struct checkpoint_tree *tree_survey(const char *directory, struct manifest *manifest);
void tree_free(struct checkpoint_tree *tree); /* safe on NULL */
/* Gives every file its names and its size. */
bool tree_lay_out(const struct checkpoint_tree *tree, struct error *error);
/* Any number of threads may write at once. */
bool tree_write(const struct checkpoint_tree *tree, const struct chunk *chunk, const void *data,
                struct error *error);
/* Syncs a file that is being filled. After a failure the file is gone. */
bool tree_sync(const struct checkpoint_tree *tree, size_t file, struct error *error);
/* Once every chunk is held: syncs the files, then records them so that they need no hashing. */
bool tree_seal(struct checkpoint_tree *tree, struct error *error);

/* Whether the file has the chunk's bytes at that offset. They are left in data. */
bool file_has_chunk(const char *path, uint64_t offset, const struct chunk *chunk, void *data);

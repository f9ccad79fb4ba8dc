/* Fills in a manifest's digests from the files that were listed for it. Blocks. */
#pragma once

#include "checkpoint/listing.h"
#include "checkpoint/source.h"

/* The digests start as zeros. */
bool hash_files(const struct checkpoint_listing *listing, struct manifest *manifest,
                const char *cache_directory, struct hash_progress *progress, struct error *error);

/*
 * Reads a chunk of a file that still has its listed size and mtime. *touched says whether its ctime
 * has moved: by a new link or mode, or by a write whose mtime was put back.
 */
bool listed_file_read(const struct listed_file *file, const struct chunk *chunk, void *data,
                      bool *touched, struct error *error);
bool fail_as_changed(const struct listed_file *file, struct error *error);

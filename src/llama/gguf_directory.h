/* Tells a model from the files that are downloaded with it. */
#pragma once

#include "llama/gguf_file.h"

#define GGUF_MAX_DIRECTORY_FILES 256 /* .gguf files that are examined; shards count as one */

enum gguf_kind {
	GGUF_MODEL,
	GGUF_LATER_SHARD,
	GGUF_PROJECTOR,
	GGUF_ADAPTER,
	GGUF_IMATRIX,
	GGUF_DRAFT, /* it predicts from another model's hidden state */
};

enum gguf_kind gguf_kind_of(const struct gguf_file *file);

/* The path itself, or the one model below that directory; for the caller to free. */
char *gguf_locate(const char *path, struct error *error);
/* The length of "-00001-of-00009.gguf" if the name ends like that, or else 0. */
size_t gguf_shard_suffix_length(const char *name);

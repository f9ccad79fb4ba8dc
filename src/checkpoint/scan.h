/* The files that a model's paths stand for. */
#pragma once

#include "base/error.h"

/* What the operator named: the model first, then adapters and companions. */
struct checkpoint_paths {
	const char *const *paths;
	size_t count;
	const char *roots; /* directories, separated by colons, that confine them; NULL for none */
};

/*
 * The size of the manifest that these paths would give, without reading their data: directories
 * walked, symlinks followed, split GGUF shards gathered, each file once. Blocks.
 */
bool checkpoint_measure(const struct checkpoint_paths *paths, uint64_t *bytes, struct error *error);

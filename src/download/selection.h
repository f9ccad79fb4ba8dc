/*
 * Which of a repository's or a folder's files an engine needs. It goes by their names, since no
 * byte has been read yet. No I/O.
 */
#pragma once

#include "download/remote.h"

struct remote_wants {
	bool prefers_gguf; /* as the built-in engine does; a command prefers safetensors */
	bool needs_gguf;
	bool no_projector;
	const char *projector; /* a listed file; NULL for the best there is */
};

/*
 * Leaves one GGUF with its shards and projector, or one format of weights with its configuration,
 * and sets the entry. choice is a quantization, a file's path, or NULL.
 */
bool selection_apply(Kvy__Remote *remote, const char *choice, const struct remote_wants *wants,
                     struct error *error);
/* For a source that is one file. */
bool selection_check_file(const char *name, const struct remote_wants *wants, struct error *error);
/* The name of the projector that selection_apply() kept, or NULL. */
const char *selection_projector(const Kvy__Remote *remote);

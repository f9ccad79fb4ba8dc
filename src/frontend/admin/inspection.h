/* What `model add` learns from a model's files before it hashes them. */
#pragma once

#include "base/error.h"

#include "state.pb-c.h"

/*
 * Adds the model's trained context. For the built-in engine also adds the projector that lies
 * beside the model, and the memory that it needs and can use, unless the admin gave them.
 *
 * With needs_gguf, fails for files that the built-in engine would refuse. Without it, files that
 * cannot be read change nothing. The spec's paths are absolute, and roots may be NULL. Blocks.
 */
bool inspection_complete_spec(Kvy__ModelSpec *spec, const char *roots, bool needs_gguf,
                              struct error *error);

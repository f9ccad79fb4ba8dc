/* What `model add` learns from the GGUF header of a model for the built-in engine. */
#pragma once

#include "state.pb-c.h"

/*
 * Adds the projector that lies beside the model, and the memory that it needs and can use, unless
 * the admin gave them. Changes nothing if the header cannot be read. roots may be NULL. Blocks.
 */
void inspection_complete_spec(Kvy__ModelSpec *spec, const char *roots);

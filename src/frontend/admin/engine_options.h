/* The options of a model that only the built-in engine takes. */
#pragma once

#include "base/error.h"

#include "state.pb-c.h"

#include <jansson.h>

/* Into a spec that has its server, adapters and memory. Refuses each of them beside a server. */
bool engine_options_read(const json_t *input, Kvy__ModelSpec *spec, struct error *error);
/* Those that are set, by their names in the admin API. */
json_t *engine_options_json(const Kvy__ModelSpec *spec);
/* Takes over path. The spec must have fewer than MAX_ADAPTERS. */
Kvy__Adapter *engine_options_add_projector(Kvy__ModelSpec *spec, char *path);

/* A request's sampling fields, checked and put into llama-server's terms. No I/O. */
#pragma once

#include "engine/model.h"
#include "engine/refusal.h"

#define REQUEST_MAX_STOPS 64
#define REQUEST_MAX_STOP_BYTES 1024
#define REQUEST_MAX_BIASES 1024

/* Adds them to `upstream`. An absent one is left to the server's default. */
bool sampling_read(json_t *upstream, const json_t *body, const struct model *model,
                   struct refusal *refusal);

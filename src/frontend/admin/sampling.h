/* A model's defaults for requests, as `--sampling` gives them. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/*
 * given is "model", an object, or the text of one. Returns the one spelling of it that a ModelSpec
 * holds, for the caller to free; or NULL.
 */
char *sampling_read(json_t *given, struct error *error);

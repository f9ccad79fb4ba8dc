#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdio.h>

/* Writes objects, arrays, strings, integers and booleans as one document. */
bool yaml_write(json_t *json, FILE *out, struct error *error);

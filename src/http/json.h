/* JSON from and for outsiders. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define JSON_MAX_VALUES 2000000 /* parsed, each takes up to 250 bytes */

/* A request body, which must be an object. The error never quotes it. */
json_t *json_parse_body(const char *body, size_t size, struct error *error);
/* A string of any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *json_lossy_string(const char *bytes, size_t size);
json_t *json_lossy_text(const char *text);

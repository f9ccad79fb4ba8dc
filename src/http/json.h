/* JSON from and for outsiders. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define JSON_MAX_VALUES 2000000 /* parsed, each takes up to 250 bytes */

/*
 * A request body, which must be an object. The error never quotes it. Half a surrogate pair becomes
 * U+FFFD. An integer past 64 signed bits becomes the nearest within them, or as a "seed" its
 * low 63.
 */
json_t *json_parse_body(const char *body, size_t size, struct error *error);
/* Any JSON value that needs one of those changes. NULL for one that needs none. fault may be NULL.
 */
json_t *json_parse_mended(const char *body, size_t size, json_error_t *fault);
/*
 * As json_dumps() with 0 or JSON_COMPACT, but several times as fast on a prompt, and 0.1 stays 0.1.
 * For the caller to free.
 */
char *json_dump_body(const json_t *json, size_t flags);
/* A string of any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *json_lossy_string(const char *bytes, size_t size);
json_t *json_lossy_text(const char *text);

/*
 * Checks a client's JSON schemas. llama-server makes a grammar of them recursively, with no limits
 * of its own. They nest at most ESCAPE_MAX_DEPTH deep. No I/O.
 */
#pragma once

#include "engine/refusal.h"

#include <jansson.h>

#define SCHEMA_MAX_SYMBOLS 2000000 /* of the grammar; a schema takes about 20 */
#define SCHEMA_MAX_PROPERTIES 1024 /* of one object */
#define SCHEMA_MAX_NAME_BYTES 2048 /* of a $ref, a format, or the names down a path */
#define SCHEMA_MAX_REF_LEVELS 2048 /* the depths of all that $ref points to, added up */

bool schema_check(const json_t *schema, const char *param, struct refusal *refusal);
/* A request's tools make one grammar, so they share the limits. */
bool schema_check_tools(const json_t *tools, struct refusal *refusal);

/* What the frontend reads in an inference request's body. Free of I/O, and safe off the loop. */
#pragma once

#include "base/error.h"
#include "frontend/policy/prefix_hash.h"

#define MAX_MODEL_NAME 1024

struct request_body {
	/* Set by the caller. */
	char *data;
	size_t size;
	char *type;             /* the Content-Type, or NULL; set to NULL when the body is JSON */
	struct digest salt_key; /* the tenant's secret */

	char *model;
	char *domain; /* a digest of cache_salt, or NULL */
	bool bypasses_cache;
	struct prefix_hashes prefixes;
	char *unsalted; /* the JSON without its cache_salt and uuids, when it has any */
};

/* NULL when all is well; otherwise the field at fault, or "" for the body as a whole. */
const char *request_body_read(struct request_body *body, struct error *error);
/* The JSON with this cache_salt in place of the client's, for the caller to free. */
char *request_body_salted(const struct request_body *body, const char *salt, size_t *size);
void request_body_finish(struct request_body *body);

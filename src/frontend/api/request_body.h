/* What the frontend reads in an inference request's body. Free of I/O, and safe off the loop. */
#pragma once

#include "frontend/policy/prefix_hash.h"
#include "frontend/policy/token_estimate.h"
#include "frontend/translate/translation.h"

#define MAX_MODEL_NAME 1024

struct request_body {
	/* Set by the caller. */
	char *data;
	size_t size;
	char *type;             /* the Content-Type, or NULL; set to NULL when the body is JSON */
	struct digest salt_key; /* the tenant's secret */
	const struct dialect *dialect; /* of its path, or NULL */
	bool is_completion;            /* its path is that of chat completions or completions */

	char *model;  /* trimmed */
	char *domain; /* a digest of cache_salt, or NULL */
	bool bypasses_cache, streams, is_flex;
	bool hides_usage; /* the engine is asked for a stream's usage, and the client did not ask */
	const char *feature; /* from feature_of_body() */
	struct token_estimate tokens;
	struct prefix_hashes prefixes;
	/* With a dialect. Its refusal counts only if the model needs the translation. */
	struct translation translation;
	char *chat; /* the translation's JSON, or NULL */

	char *given_model; /* as the client wrote it */
	size_t form_model; /* where that starts in a form */
	bool lacks_stream_options;
	char *client_salt; /* as JSON, or NULL */
	char *unsalted;    /* the JSON without its cache_salt and uuids, when it has any */
};

/* How one engine is to get the body. */
struct engine_form {
	const char *model;
	const char *salt; /* in place of the client's cache_salt; NULL leaves that */
	bool translated;
	bool asks_usage; /* only for a body that lacks_stream_options */
};

/* NULL when all is well; otherwise the field at fault, or "" for the body as a whole. */
const char *request_body_read(struct request_body *body, struct error *error);
/* For the caller to free. */
char *request_body_write(const struct request_body *body, const struct engine_form *form,
                         size_t *size);
void request_body_finish(struct request_body *body);

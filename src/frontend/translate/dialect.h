/* The APIs that the frontend translates into chat completions, for every engine. */
#pragma once

#include "http/reply.h"

struct translation;
struct reply_translator;
struct reply_part;

struct dialect {
	const char *path;
	const struct http_error_format *errors;
	/* Fills in the translation's chat request. */
	bool (*read_request)(struct translation *translation, json_t *request);
	bool counts_only; /* the reply is the prompt's length */
	json_t *(*whole_reply)(const struct reply_translator *reply);

	/* Of a stream. They emit events for one part after another. */
	void (*begin)(struct reply_translator *reply);
	void (*open_part)(struct reply_translator *reply, const struct reply_part *part);
	/* Takes over text. */
	void (*extend_part)(struct reply_translator *reply, const struct reply_part *part,
	                    json_t *text);
	void (*close_part)(struct reply_translator *reply, const struct reply_part *part);
	void (*end)(struct reply_translator *reply);
	void (*break_off)(struct reply_translator *reply, unsigned status, const char *code,
	                  const char *message);
};

extern const struct dialect responses_dialect, messages_dialect, count_tokens_dialect;

/* NULL for a path that needs no translation. */
const struct dialect *dialect_of(const char *path);

bool responses_read_request(struct translation *translation, json_t *request);
bool messages_read_request(struct translation *translation, json_t *request);

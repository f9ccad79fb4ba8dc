/*
 * Counts the tokens of one reply as its pieces pass, on a frontend or a worker. It takes the
 * engine's own counts where the reply has them, and estimates the rest. No I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TOKEN_METER_MAX_USAGE 1024 /* bytes of a `usage` object, without its spaces */

struct token_usage {
	uint64_t prompt, cached, completion; /* cached is a part of prompt */
};

/* Zero it, and set in `usage` what is expected of the prompt, or later known. */
struct token_meter {
	struct token_usage usage;
	bool is_events;

	uint64_t cache_read,
		cache_written; /* of Messages, whose later events may not repeat them */

	/* Since the engine last told its output. */
	uint64_t events, text_tokens;
	bool has_told_output;

	/* Of the event under way, or the whole reply. */
	uint64_t event_tokens;
	bool event_has_json, event_tells_output;

	/* Where it is in the JSON. */
	bool in_string, is_escaped, line_has_text, is_not_json, after_colon, in_envelope;
	size_t depth, string_size;
	char string[24], key[24];
	char object[TOKEN_METER_MAX_USAGE];
	size_t object_size, object_depth; /* of a `usage`; the depth is 0 outside one */
};

void token_meter_add(struct token_meter *meter, const char *data, size_t size);
/* So far. */
struct token_usage token_meter_read(const struct token_meter *meter);
/* False while the engine has yet to count all of the output that has passed. */
bool token_meter_is_exact(const struct token_meter *meter);

/* What the engine had to work for, and so what a tenant's turn costs. */
static inline uint64_t token_usage_computed(struct token_usage usage)
{
	return usage.prompt - usage.cached + usage.completion;
}

/* Marks the control tokens that a client's text spells, so that they stay text. No I/O. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define ESCAPE_MAX_DEPTH 128

struct span {
	const char *bytes;
	size_t size;
};

struct escapes {
	struct span *controls; /* sorted, and none starts with another */
	size_t count;
	bool starts_control[256], in_control[256]; /* by the byte */
	bool hooked; /* the hook takes the marks out again; without it they stay in the prompt */
};

/* The texts must outlive it. */
void escapes_init(struct escapes *escapes, const struct span *controls, size_t count, bool hooked);
void escapes_finish(struct escapes *escapes); /* leaves it zeroed */

/* A new string. Unless `controls` is set, control tokens are left to be recognised. */
json_t *escape_text(const struct escapes *escapes, struct span text, bool controls);
/* A copy with every string and key escaped; NULL when it nests past ESCAPE_MAX_DEPTH. */
json_t *escape_json(const struct escapes *escapes, const json_t *json);
/* Whether a JSON parser could make a control token of the text's escape sequences. */
bool escape_may_hide_control(const struct escapes *escapes, struct span json);

static inline struct span span_of(const json_t *string)
{
	return (struct span){json_string_value(string), json_string_length(string)};
}

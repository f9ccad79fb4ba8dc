#include "engine/pattern.h"

#include <event2/buffer.h>
#include <string.h>

/* Each of these returns the end of what starts at `at`. */

static const char *skip_class(const char *at, const char *end)
{
	while (at < end && *at != ']')
		at += *at == '\\' && at + 1 < end ? 2 : 1;
	return at + (at < end);
}

/* The server leaves a lookaround out. */
static const char *skip_group(const char *at, const char *end)
{
	unsigned depth = 0;

	do {
		depth += (*at == '(') - (*at == ')');
		at += *at == '\\' && at + 1 < end ? 2 : 1;
	} while (at < end && depth > 0);
	return at;
}

/* Braces that hold no number, as in \p{L}, count as a character. */
static const char *outline_braces(struct evbuffer *outline, const char *at, const char *end)
{
	const char *close = memchr(at, '}', end - at);
	const char *comma = memchr(at, ',', (close ? close : end) - at);
	char *after_min, *after_max;
	long min = strtol(at + 1, &after_min, 10);
	long max = strtol((comma ? comma : at) + 1, &after_max, 10);

	if (after_min == at + 1 && comma != at + 1)
		evbuffer_add_printf(outline, ".");
	else if (comma && after_max == comma + 1)
		evbuffer_add_printf(outline, "{%ld,}", min);
	else
		evbuffer_add_printf(outline, "{%ld,%ld}", min, max);
	return close ? close + 1 : end;
}

/* Writes GBNF with the pattern's groups and repetitions, and a dot for each character. */
static bool write_outline(struct evbuffer *outline, const char *at, const char *end,
                          struct error *error)
{
	evbuffer_add_printf(outline, "root ::= ");
	while (at < end) {
		if (*at == ']' || *at == '}')
			return fail(error, "has a bare %c; put a backslash before it", *at);
		if (*at == '{') {
			at = outline_braces(outline, at, end);
		} else if (strncmp(at, "(?:", 3) == 0) {
			evbuffer_add(outline, at, 1);
			at += 3;
		} else if (strncmp(at, "(?", 2) == 0) {
			at = skip_group(at, end);
		} else {
			evbuffer_add(outline, *at && strchr("()|*+?", *at) ? at : ".", 1);
			at = *at == '[' ? skip_class(at, end) : at + 1 + (*at == '\\');
		}
	}
	return true;
}

/* The server converts only a pattern that is anchored at both ends. */
bool pattern_check(const json_t *string, size_t *symbols, struct error *error)
{
	struct span pattern = span_of(string);

	*symbols = pattern.size;
	if (pattern.size > PATTERN_MAX_BYTES)
		return fail(error, "is longer than %d bytes", PATTERN_MAX_BYTES);
	if (pattern.size < 2 || pattern.bytes[0] != '^' || pattern.bytes[pattern.size - 1] != '$')
		return true;
	struct evbuffer *outline = evbuffer_new();
	struct grammar_report report = {0};
	bool valid = write_outline(outline, pattern.bytes + 1, pattern.bytes + pattern.size - 1,
	                           error) &&
	             grammar_check((struct span){(char *)evbuffer_pullup(outline, -1),
	                                         evbuffer_get_length(outline)},
	                           &report, error);

	*symbols += report.symbols;
	evbuffer_free(outline);
	return valid;
}

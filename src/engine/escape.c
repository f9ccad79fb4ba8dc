#include "engine/escape.h"
#include "base/memory.h"
#include "engine/hook/protocol.h"

#include <event2/buffer.h>
#include <string.h>
#include <sys/param.h>

/* 0 when the text starts with the control. */
static int compare_start(const void *left, const void *right)
{
	const struct span *text = left, *control = right;
	int order = memcmp(text->bytes, control->bytes, MIN(text->size, control->size));

	return order ? order : -(text->size < control->size);
}

static int compare_spans(const void *left, const void *right)
{
	const struct span *a = left, *b = right;
	int order = compare_start(a, b);

	return order ? order : a->size > b->size;
}

void escapes_init(struct escapes *escapes, const struct span *controls, size_t count, bool hooked)
{
	struct span *sorted = xcalloc(count + 1, sizeof(*sorted));

	*escapes = (struct escapes){.controls = sorted, .hooked = hooked};
	memcpy(sorted, controls, count * sizeof(*sorted));
	qsort(sorted, count, sizeof(*sorted), compare_spans);
	for (size_t i = 0; i < count; i++) {
		if (!sorted[i].size ||
		    (escapes->count && compare_start(&sorted[i], &sorted[escapes->count - 1]) == 0))
			continue;
		escapes->starts_control[(unsigned char)*sorted[i].bytes] = true;
		for (size_t at = 0; at < sorted[i].size; at++)
			escapes->in_control[(unsigned char)sorted[i].bytes[at]] = true;
		sorted[escapes->count++] = sorted[i];
	}
}

void escapes_finish(struct escapes *escapes)
{
	free(escapes->controls);
	*escapes = (struct escapes){0};
}

/* What goes after the first character of the text, or NULL. */
static const char *mark_for(const struct escapes *escapes, struct span text, bool controls)
{
	if (controls && escapes->starts_control[(unsigned char)*text.bytes] &&
	    bsearch(&text, escapes->controls, escapes->count, sizeof(text), compare_start))
		return TEXT_MARK;
	if (escapes->hooked && *text.bytes == *TEXT_MARK &&
	    compare_start(&text, &(struct span){TEXT_MARK, TEXT_MARK_SIZE}) == 0)
		return TEXT_LITERAL;
	return NULL;
}

json_t *escape_text(const struct escapes *escapes, struct span text, bool controls)
{
	struct evbuffer *marked = evbuffer_new();
	size_t copied = 0;

	for (size_t at = 0; at < text.size;) {
		const char *mark =
			mark_for(escapes, (struct span){text.bytes + at, text.size - at}, controls);

		do
			at++;
		while (at < text.size && (text.bytes[at] & 0xc0) == 0x80);
		if (!mark)
			continue;
		evbuffer_add(marked, text.bytes + copied, at - copied);
		evbuffer_add(marked, mark, TEXT_MARK_SIZE);
		copied = at;
	}
	if (copied > 0) {
		evbuffer_add(marked, text.bytes + copied, text.size - copied);
		text = (struct span){(char *)evbuffer_pullup(marked, -1),
		                     evbuffer_get_length(marked)};
	}
	json_t *string = json_stringn_nocheck(text.size ? text.bytes : "", text.size);
	evbuffer_free(marked);
	return string;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static json_t *escape_value(const struct escapes *escapes, json_t *json, unsigned depth)
{
	json_t *copy = NULL, *value;
	const char *key;
	size_t index;
	bool whole = depth <= ESCAPE_MAX_DEPTH;

	if (json_is_string(json))
		return escape_text(escapes, span_of(json), true);
	if (!json_is_array(json) && !json_is_object(json))
		return json_incref(json);
	copy = json_is_array(json) ? json_array() : json_object();
	json_array_foreach (json, index, value)
		whole = whole &&
		        json_array_append_new(copy, escape_value(escapes, value, depth + 1)) == 0;
	json_object_foreach (json, key, value) {
		json_t *name = escape_text(escapes, (struct span){key, strlen(key)}, true);

		whole = whole && json_object_set_new(copy, json_string_value(name),
		                                     escape_value(escapes, value, depth + 1)) == 0;
		json_decref(name);
	}
	if (whole)
		return copy;
	json_decref(copy);
	return NULL;
}

json_t *escape_json(const struct escapes *escapes, const json_t *json)
{
	return escape_value(escapes, (json_t *)json, 1);
}

bool escape_may_hide_control(const struct escapes *escapes, struct span json)
{
	static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";

	for (size_t at = 0; at + 1 < json.size; at++) {
		if (json.bytes[at] != '\\')
			continue;
		char next = json.bytes[++at];
		const char *letter = next ? strchr(letters, next) : NULL;

		if (next == 'u' ||
		    (letter && escapes->in_control[(unsigned char)meanings[letter - letters]]))
			return true;
	}
	return false;
}

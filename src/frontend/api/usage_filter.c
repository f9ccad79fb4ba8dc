#include "frontend/api/usage_filter.h"
#include "base/memory.h"

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

#define MAX_USAGE_EVENT (16 * KIB)

/* With the blank line that ends it, or 0. */
static size_t first_event_size(const char *text, size_t size)
{
	const char *end = text + size;

	for (const char *at = text; (at = memchr(at, '\n', (size_t)(end - at))) && ++at < end;) {
		at += *at == '\r' && at + 1 < end;
		if (*at == '\n')
			return (size_t)(at + 1 - text);
	}
	return 0;
}

static bool has_only_usage(const char *event, size_t size)
{
	const char *start = memchr(event, '{', size);
	json_t *json = start && memmem(event, size, "\"usage\"", strlen("\"usage\""))
	                       ? json_loadb(start, size - (size_t)(start - event), 0, NULL)
	                       : NULL;
	bool only = json_is_object(json_object_get(json, "usage")) &&
	            json_array_size(json_object_get(json, "choices")) == 0 &&
	            !json_object_get(json, "error");

	json_decref(json);
	return only;
}

/* In generated text, the quotes of that member would be escaped. */
static void pass_event(const char *event, size_t size, struct evbuffer *to)
{
	static const char *const nulls[] = {",\"usage\":null", ", \"usage\": null"};

	for (size_t i = 0; i < COUNT_OF(nulls); i++) {
		const char *null = memmem(event, size, nulls[i], strlen(nulls[i]));

		if (null) {
			const char *rest = null + strlen(nulls[i]);

			evbuffer_add(to, event, (size_t)(null - event));
			evbuffer_add(to, rest, size - (size_t)(rest - event));
			return;
		}
	}
	if (!has_only_usage(event, size))
		evbuffer_add(to, event, size);
}

void usage_filter_pass(struct evbuffer *from, struct evbuffer *to)
{
	size_t size = evbuffer_get_length(from), taken = 0;
	const char *text = (const char *)evbuffer_pullup(from, -1);

	for (size_t length; taken < size && (length = first_event_size(text + taken, size - taken));
	     taken += length)
		pass_event(text + taken, length, to);
	evbuffer_drain(from, taken);
	if (size - taken > MAX_USAGE_EVENT)
		evbuffer_add_buffer(to, from);
}

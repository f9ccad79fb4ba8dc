#include "frontend/api/cached_limit.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/param.h>

/* In generated text its quotes would be escaped. */
#define NAME "\"cached_tokens\":"
#define NAME_SIZE (sizeof(NAME) - 1)

void cached_limit_pass(struct cached_limit *limit, uint64_t most, const char *data, size_t size,
                       struct evbuffer *to)
{
	size_t passed = 0;

	for (size_t at = 0; at < size; at++) {
		char byte = data[at];

		if (limit->matched == NAME_SIZE && isdigit((unsigned char)byte)) {
			evbuffer_add(to, data + passed, at - passed);
			passed = at + 1;
			limit->number =
				MIN(limit->number * 10 + (uint64_t)(byte - '0'), UINT32_MAX);
			limit->in_number = true;
		} else if (limit->in_number) {
			evbuffer_add_printf(to, "%" PRIu64, MIN(limit->number, most));
			*limit = (struct cached_limit){0};
		} else if (limit->matched < NAME_SIZE && byte == NAME[limit->matched]) {
			limit->matched++;
		} else if (limit->matched < NAME_SIZE || byte != ' ') {
			limit->matched = byte == '"';
		}
	}
	evbuffer_add(to, data + passed, size - passed);
}

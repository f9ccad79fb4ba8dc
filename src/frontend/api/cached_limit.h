/*
 * Lowers `cached_tokens` in a reply as its pieces pass. A decoder takes all that it imports for
 * cached, though its prefiller computed it for this request. No I/O.
 */
#pragma once

#include <event2/buffer.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
struct cached_limit {
	size_t matched; /* bytes of the member's name */
	bool in_number;
	uint64_t number;
};

void cached_limit_pass(struct cached_limit *limit, uint64_t most, const char *data, size_t size,
                       struct evbuffer *to);

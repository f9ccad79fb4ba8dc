/* How many tokens a request may come to, from its JSON in any of the APIs and with no tokenizer. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define MEDIA_TOKENS 1000 /* for an image, a sound or a file that the request has inline */

struct token_estimate {
	uint64_t prompt;
	uint64_t max_output; /* of all its choices */
	bool is_unbounded;   /* it may have output, and states no maximum */
};

struct token_estimate token_estimate_request(const json_t *request, bool generates);

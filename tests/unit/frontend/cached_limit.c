#include "frontend/api/cached_limit.h"

#include <criterion/criterion.h>
#include <string.h>

#define REPLY(first, second)                                                                       \
	"{\"text\":\"\\\"cached_tokens\\\":900\",\"a\":{\"cached_tokens\":" first "},"             \
	"\"b\":{\"\"cached_tokens\": " second ",\"prompt_tokens\":4000},\"cached_tokens\":null}"

Test(cached_limit, lowers_only_that_count_wherever_the_reply_is_cut)
{
	const char reply[] = REPLY("3968", "64");

	for (size_t cut = 0; cut < sizeof(reply); cut++) {
		struct cached_limit limit = {0};
		struct evbuffer *out = evbuffer_new();

		cached_limit_pass(&limit, 128, reply, cut, out);
		cached_limit_pass(&limit, 128, reply + cut, sizeof(reply) - cut, out);
		cr_assert_str_eq((char *)evbuffer_pullup(out, -1), REPLY("128", "64"));
		evbuffer_free(out);
	}
}

#include "frontend/policy/token_estimate.h"
#include "base/memory.h"

#include <string.h>
#include <sys/param.h>

#define TEXT_BYTES_A_TOKEN 4
#define MAX_COUNT (1 << 20) /* of each factor of max_output */

/* A number is a token's id. */
static uint64_t bytes_in(const json_t *value, const char *name)
{
	const char *text = json_string_value(value);
	uint64_t bytes = json_is_number(value) ? TEXT_BYTES_A_TOKEN : json_string_length(value);

	if (text && (strcmp(name, "data") == 0 ||
	             (strncmp(text, "data:", strlen("data:")) == 0 &&
	              (strstr(name, "url") || strcmp(name, "file_data") == 0))))
		return (uint64_t)MEDIA_TOKENS * TEXT_BYTES_A_TOKEN;
	for (size_t i = 0; i < json_array_size(value); i++)
		bytes += bytes_in(json_array_get(value, i), "");
	for (void *at = json_object_iter((json_t *)value); at;
	     at = json_object_iter_next((json_t *)value, at))
		bytes += bytes_in(json_object_iter_value(at), json_object_iter_key(at));
	return bytes;
}

/* 0 for anything but a positive number. */
static uint64_t count_of(const json_t *request, const char *name)
{
	double count = json_number_value(json_object_get(request, name));

	return (uint64_t)MIN(MAX(count, 0), MAX_COUNT);
}

static uint64_t count_choices(const json_t *request)
{
	const json_t *prompts = json_object_get(request, "prompt");
	size_t count = json_is_number(json_array_get(prompts, 0)) ? 1 : json_array_size(prompts);

	return MIN(MAX(count, 1), MAX_COUNT) * MAX(count_of(request, "n"), 1);
}

struct token_estimate token_estimate_request(const json_t *request, bool generates)
{
	static const char *const inputs[] = {"messages",     "prompt", "input", "system",
	                                     "instructions", "tools",  "query", "documents"};
	static const char *const maxima[] = {"max_tokens", "max_completion_tokens",
	                                     "max_output_tokens"};
	uint64_t bytes = 0, most = 0;

	for (size_t i = 0; i < COUNT_OF(inputs); i++)
		bytes += bytes_in(json_object_get(request, inputs[i]), inputs[i]);
	for (size_t i = 0; generates && i < COUNT_OF(maxima); i++)
		most = MAX(most, count_of(request, maxima[i]));
	return (struct token_estimate){howmany(bytes, TEXT_BYTES_A_TOKEN),
	                               most * count_choices(request), generates && !most};
}

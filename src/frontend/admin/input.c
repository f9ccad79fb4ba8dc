#include "frontend/admin/input.h"
#include "frontend/state/cluster.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define MAX_TEXT (64 * KIB)

bool input_is_name(const char *text)
{
	size_t length = 0;

	while (text[length] && !iscntrl((unsigned char)text[length]))
		length++;
	return length > 0 && length <= MAX_NAME_BYTES && !text[length];
}

bool input_text(const json_t *input, const char *field, const char **value, struct error *error)
{
	const json_t *json = json_object_get(input, field);

	if (!json)
		return true;
	if (!json_is_string(json) ||
	    strnlen(json_string_value(json), MAX_TEXT) != json_string_length(json))
		return fail(error, "'%s' must be a string of at most 64 KiB", field);
	*value = json_string_value(json);
	return true;
}

bool input_count(const json_t *input, const char *field, uint64_t max, uint64_t *value,
                 struct error *error)
{
	const json_t *json = json_object_get(input, field);

	if (!json)
		return true;
	if (!json_is_integer(json) || json_integer_value(json) < 0 ||
	    (uint64_t)json_integer_value(json) > max)
		return fail(error, "'%s' must be a whole number from 0 to %" PRIu64, field, max);
	*value = (uint64_t)json_integer_value(json);
	return true;
}

bool input_u32(const json_t *input, const char *field, uint32_t max, uint32_t *value,
               struct error *error)
{
	uint64_t wide = *value;
	bool valid = input_count(input, field, max, &wide, error);

	*value = (uint32_t)wide;
	return valid;
}

bool input_list(const json_t *input, const char *field, size_t max, json_t **list,
                struct error *error)
{
	*list = json_object_get(input, field);
	return !*list || (json_is_array(*list) && json_array_size(*list) <= max) ||
	       fail(error, "'%s' must be a list of at most %zu", field, max);
}

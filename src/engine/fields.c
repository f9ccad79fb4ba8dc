#include "engine/fields.h"

#include <inttypes.h>
#include <string.h>

json_t *field(const json_t *object, const char *name)
{
	json_t *value = json_object_get(object, name);

	return json_is_null(value) ? NULL : value;
}

bool is_text(const json_t *value, const char *text)
{
	return json_is_string(value) && json_string_length(value) == strlen(text) &&
	       strcmp(json_string_value(value), text) == 0;
}

bool is_among(const json_t *value, const char *array)
{
	json_t *choices = json_loads(array, 0, NULL);
	bool found = false;

	for (size_t i = 0; i < json_array_size(choices); i++)
		found |= json_equal(value, json_array_get(choices, i));
	json_decref(choices);
	return found;
}

bool read_switch(const json_t *object, const char *name, bool *out, struct refusal *refusal)
{
	const json_t *value = field(object, name);

	if (value && !json_is_boolean(value))
		return refuse(refusal, INVALID, name, "'%s' must be true or false", name);
	if (value)
		*out = json_is_true(value);
	return true;
}

bool read_number(const json_t *object, const char *name, double min, double max, double *out,
                 struct refusal *refusal)
{
	const json_t *value = field(object, name);
	double number = json_number_value(value);

	if (value && (!json_is_number(value) || number < min || number > max))
		return refuse(refusal, INVALID, name, "'%s' must be a number from %g to %g", name,
		              min, max);
	if (value)
		*out = number;
	return true;
}

bool read_integer(const json_t *object, const char *name, int64_t min, int64_t max, int64_t *out,
                  struct refusal *refusal)
{
	const json_t *value = field(object, name);
	double real = json_real_value(value);
	bool whole =
		json_is_real(value) && real > -1e15 && real < 1e15 && real == (double)(int64_t)real;

	if (!value)
		return true;
	if (!whole && !json_is_integer(value))
		return refuse(refusal, INVALID, name, "'%s' must be a whole number", name);
	*out = whole ? (int64_t)real : json_integer_value(value);
	if (*out > max)
		return refuse(refusal, INVALID, name, "'%s' must be at most %" PRId64, name, max);
	return *out >= min ||
	       refuse(refusal, INVALID, name, "'%s' must be at least %" PRId64, name, min);
}

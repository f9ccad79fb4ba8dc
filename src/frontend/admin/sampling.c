#include "frontend/admin/sampling.h"
#include "base/spelling.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

#define MAX_TEXT (64 * KIB)
#define MAX_STRINGS 64
#define MAX_STRING_BYTES 1024

enum kind {
	NUMBER,
	INTEGER,
	SWITCH,
	STRINGS,
	STRING_OR_STRINGS,
};

/* The bounds are those of a request, so that a default never fails one. */
static const struct field {
	const char *name;
	enum kind kind;
	double min, max;
} fields[] = {
	{"temperature", NUMBER, 0, 2},
	{"dynatemp_range", NUMBER, 0, 2},
	{"dynatemp_exponent", NUMBER, 0, 100},
	{"top_p", NUMBER, 0, 1},
	{"top_k", INTEGER, -1, INT32_MAX},
	{"top_n_sigma", NUMBER, -1, 100},
	{"min_p", NUMBER, 0, 1},
	{"typical_p", NUMBER, 0, 1},
	{"min_keep", INTEGER, 0, INT32_MAX},
	{"seed", INTEGER, -0x1p63, 0x1p63},
	{"stop", STRING_OR_STRINGS, 0, 0},
	{"ignore_eos", SWITCH, 0, 0},
	{"max_tokens", INTEGER, 1, INT32_MAX},
	{"frequency_penalty", NUMBER, -2, 2},
	{"presence_penalty", NUMBER, -2, 2},
	{"repeat_penalty", NUMBER, 0.1, 10},
	{"repetition_penalty", NUMBER, 0.1, 10},
	{"repeat_last_n", INTEGER, -1, INT32_MAX},
	{"dry_multiplier", NUMBER, 0, 100},
	{"dry_base", NUMBER, 1, 100},
	{"dry_allowed_length", INTEGER, 0, INT32_MAX},
	{"dry_penalty_last_n", INTEGER, -1, INT32_MAX},
	{"dry_sequence_breakers", STRINGS, 0, 0},
	{"xtc_probability", NUMBER, 0, 1},
	{"xtc_threshold", NUMBER, 0, 1},
	{"mirostat", INTEGER, 0, 2},
	{"mirostat_tau", NUMBER, 0, 100},
	{"mirostat_eta", NUMBER, 0, 1},
	{"samplers", STRINGS, 0, 0},
};

static const struct field *find_field(const char *name, struct error *error)
{
	struct spelling spelling = {.typed = name};

	for (size_t i = 0; i < COUNT_OF(fields); i++) {
		if (strcmp(fields[i].name, name) == 0)
			return &fields[i];
		spelling_offer(&spelling, fields[i].name);
	}
	if (spelling.meant)
		error_format(error, "'%.60s' is not a sampling field; did you mean '%s'?", name,
		             spelling.meant);
	else
		error_format(error, "'%.60s' is not a sampling field, such as temperature or top_p",
		             name);
	return NULL;
}

static bool is_short_string(const json_t *value)
{
	return json_is_string(value) && json_string_length(value) <= MAX_STRING_BYTES;
}

static bool are_short_strings(const json_t *value)
{
	for (size_t i = 0; i < json_array_size(value); i++)
		if (!is_short_string(json_array_get(value, i)))
			return false;
	return json_is_array(value) && json_array_size(value) <= MAX_STRINGS;
}

static bool check_value(const struct field *field, const json_t *value, struct error *error)
{
	double number = json_number_value(value);
	bool within = json_is_number(value) && number >= field->min && number <= field->max;

	switch (field->kind) {
	case NUMBER:
		return within || fail(error, "'%s' must be a number from %g to %g", field->name,
		                      field->min, field->max);
	case INTEGER:
		return (within && number == trunc(number)) ||
		       fail(error, "'%s' must be a whole number from %.0f to %.0f", field->name,
		            field->min, field->max);
	case SWITCH:
		return json_is_boolean(value) ||
		       fail(error, "'%s' must be true or false", field->name);
	default:
		return are_short_strings(value) ||
		       (field->kind == STRING_OR_STRINGS && is_short_string(value)) ||
		       fail(error,
		            "'%s' must be a list of up to %d strings, of at most %d bytes each",
		            field->name, MAX_STRINGS, MAX_STRING_BYTES);
	}
}

static char *read_object(json_t *defaults, struct error *error)
{
	const char *name;
	json_t *value;

	if (!json_is_object(defaults)) {
		error_format(error, "give 'model', or a JSON object like {\"temperature\": 0.6}");
		return NULL;
	}
	json_object_foreach (defaults, name, value) {
		const struct field *field = find_field(name, error);

		if (!field || !check_value(field, value, error))
			return NULL;
	}
	char *text = json_dumps(defaults, JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
	if (text && strlen(text) <= MAX_TEXT)
		return text;
	error_format(error, "the defaults are longer than 64 KiB");
	free(text);
	return NULL;
}

char *sampling_read(json_t *given, struct error *error)
{
	json_error_t syntax;

	if (!json_is_string(given))
		return read_object(given, error);
	char *text = text_trimmed_copy(json_string_value(given));
	if (strcasecmp(text, "model") == 0)
		return text_lower(text);
	json_t *defaults = json_loads(text, 0, &syntax);
	char *result = NULL;
	if (!defaults && *text == '{')
		error_format(error, "it is not valid JSON: %s", syntax.text);
	else
		result = read_object(defaults, error);
	json_decref(defaults);
	free(text);
	return result;
}

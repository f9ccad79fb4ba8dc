#include "http/json.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BODY_FLAGS (JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY)
#define ESCAPE_LENGTH 6 /* of \uXXXX */

static size_t count_values(const char *body, size_t size)
{
	size_t values = 0;
	bool quoted = false;

	for (size_t i = 0; i < size; i++) {
		if (body[i] == '"')
			quoted = !quoted;
		else if (quoted)
			i += body[i] == '\\';
		else
			values += body[i] == ',' || body[i] == '[' || body[i] == '{';
	}
	return values;
}

/* Whether the terminated text starts with an escaped surrogate whose second digit is among these.
 */
static bool is_surrogate(const char *text, const char *digits)
{
	return text[0] == '\\' && text[1] == 'u' && tolower((unsigned char)text[2]) == 'd' &&
	       text[3] && strchr(digits, tolower((unsigned char)text[3])) &&
	       isxdigit((unsigned char)text[4]) && isxdigit((unsigned char)text[5]);
}

/* Takes what follows an opening quote, and gives what follows the closing one. */
static char *mend_string(char *at)
{
	while (*at && *at != '"') {
		if (is_surrogate(at, "89ab") && is_surrogate(at + ESCAPE_LENGTH, "cdef"))
			at += 2 * ESCAPE_LENGTH;
		else if (is_surrogate(at, "89abcdef"))
			at = mempcpy(at, "\\ufffd", ESCAPE_LENGTH);
		else
			at += *at == '\\' && at[1] ? 2 : 1;
	}
	return at + (*at == '"');
}

/* Gives what follows the number. Large seeds must stay apart, so they wrap; the rest saturate. */
static char *mend_number(char *number, bool is_seed)
{
	size_t length = strspn(number, "+-.eE0123456789");
	const char *digits = number + (*number == '-');
	char *end, text[sizeof("-9223372036854775808")];

	errno = 0;
	int64_t value = strtoll(number, &end, 10);
	if (errno != ERANGE || end != number + length || *digits == '0')
		return number + length;
	if (is_seed) {
		uint64_t wrapped = 0;

		for (; digits < end; digits++)
			wrapped = wrapped * 10 + (uint64_t)(*digits - '0');
		value = (int64_t)(wrapped & INT64_MAX);
	}
	memset(number, ' ', length);
	memcpy(number, text, (size_t)snprintf(text, sizeof(text), "%" PRId64, value));
	return end;
}

/*
 * JSON allows half a surrogate pair, which a client leaves when it cuts a UTF-16 string, and
 * integers of any size. jansson takes neither. Every byte keeps its place, and so does the position
 * of a fault.
 */
json_t *json_parse_mended(const char *body, size_t size, json_error_t *fault)
{
	char *copy = memcpy(xmalloc(size + 1), body, size);
	bool is_seed = false;

	copy[size] = '\0';
	for (char *at = copy; *at;) {
		if (*at == '"') {
			is_seed = strncmp(at, "\"seed\"", strlen("\"seed\"")) == 0;
			at = mend_string(at + 1);
		} else if (*at == '-' || isdigit((unsigned char)*at)) {
			at = mend_number(at, is_seed);
		} else {
			is_seed &= *at == ':' || isspace((unsigned char)*at);
			at++;
		}
	}
	json_t *json = memcmp(copy, body, size) ? json_loadb(copy, size, BODY_FLAGS, fault) : NULL;
	free(copy);
	return json;
}

json_t *json_parse_body(const char *body, size_t size, struct error *error)
{
	json_error_t fault;

	if (size > JSON_MAX_VALUES && count_values(body, size) > JSON_MAX_VALUES) {
		error_format(error, "the body has more than %d JSON values", JSON_MAX_VALUES);
		return NULL;
	}
	json_t *json = json_loadb(body, size, BODY_FLAGS, &fault);
	if (!json && size > 0)
		json = json_parse_mended(body, size, &fault);
	if (json_is_object(json))
		return json;
	if (json) {
		error_format(error, "the body must be a JSON object");
	} else {
		const char *quotation = strstr(fault.text, " near ");

		error_format(error, "the body is not valid JSON: %.*s at line %d, column %d",
		             quotation ? (int)(quotation - fault.text) : JSON_ERROR_TEXT_LENGTH,
		             fault.text, fault.line, fault.column);
	}
	json_decref(json);
	return NULL;
}

json_t *json_lossy_string(const char *bytes, size_t size)
{
	static const char replacement[3] = {'\xef', '\xbf', '\xbd'};
	json_t *string = json_stringn(bytes, size);

	if (string)
		return string;
	char *mended = xmalloc(sizeof(replacement) * size);
	size_t length = 0;
	for (size_t at = 0; at < size;) {
		/* jansson is the judge of what a character is: offer it 1 to 4 bytes. */
		size_t width = 1;
		json_t *character = NULL;

		while (width <= 4 && at + width <= size &&
		       !(character = json_stringn(bytes + at, width)))
			width++;
		memcpy(mended + length, character ? bytes + at : replacement,
		       character ? width : sizeof(replacement));
		length += character ? width : sizeof(replacement);
		at += character ? width : 1;
		json_decref(character);
	}
	string = json_stringn_nocheck(mended, length);
	free(mended);
	return string;
}

json_t *json_lossy_text(const char *text)
{
	return json_lossy_string(text, strlen(text));
}

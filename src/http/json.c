#include "http/json.h"

#include <string.h>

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

json_t *json_parse_body(const char *body, size_t size, struct error *error)
{
	json_error_t fault;

	if (size > JSON_MAX_VALUES && count_values(body, size) > JSON_MAX_VALUES) {
		error_format(error, "the body has more than %d JSON values", JSON_MAX_VALUES);
		return NULL;
	}
	json_t *json = json_loadb(
		body, size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault);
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

#include "http/json.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void write_string(FILE *out, const char *text, size_t size)
{
	static const char escapes['\\' + 1] = {
		['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
		['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};

	putc_unlocked('"', out);
	for (size_t i = 0; i < size; i++) {
		unsigned char byte = (unsigned char)text[i];

		if (byte >= ' ' && byte != '"' && byte != '\\') {
			putc_unlocked(byte, out);
		} else if (escapes[byte]) {
			putc_unlocked('\\', out);
			putc_unlocked(escapes[byte], out);
		} else {
			fprintf(out, "\\u%04X", byte);
		}
	}
	putc_unlocked('"', out);
}

/* With the fewest digits that give the same number back. */
static void write_real(FILE *out, double value)
{
	char text[sizeof("-1.2345678901234567e-308")];

	for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, value);
		if (strtod(text, NULL) == value)
			break;
	}
	fprintf(out, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static void write_mark(FILE *out, char mark, size_t flags)
{
	putc_unlocked(mark, out);
	if (!(flags & JSON_COMPACT))
		putc_unlocked(' ', out);
}

static void write_value(FILE *out, json_t *json, size_t flags)
{
	size_t index = 0;
	const char *key;
	json_t *item;

	if (json_is_string(json)) {
		write_string(out, json_string_value(json), json_string_length(json));
	} else if (json_is_real(json)) {
		write_real(out, json_real_value(json));
	} else if (json_is_array(json)) {
		putc_unlocked('[', out);
		json_array_foreach (json, index, item) {
			if (index > 0)
				write_mark(out, ',', flags);
			write_value(out, item, flags);
		}
		putc_unlocked(']', out);
	} else if (json_is_object(json)) {
		putc_unlocked('{', out);
		json_object_foreach (json, key, item) {
			if (index++ > 0)
				write_mark(out, ',', flags);
			write_string(out, key, strlen(key));
			write_mark(out, ':', flags);
			write_value(out, item, flags);
		}
		putc_unlocked('}', out);
	} else {
		json_dumpf(json, out, JSON_ENCODE_ANY);
	}
}

char *json_dump_body(const json_t *json, size_t flags)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		abort();
	write_value(out, (json_t *)json, flags);
	if (fclose(out) != 0)
		abort();
	return text;
}

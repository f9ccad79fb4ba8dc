#include "base/text.h"
#include "base/memory.h"

#include <ctype.h>
#include <string.h>

char *text_trim(char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	size_t length = strlen(text);
	while (length > 0 && isspace((unsigned char)text[length - 1]))
		text[--length] = '\0';
	return text;
}

char *text_trimmed_copy(const char *text)
{
	char *copy = xstrdup(text);
	const char *start = text_trim(copy);

	return memmove(copy, start, strlen(start) + 1);
}

char *text_lower(char *text)
{
	for (char *at = text; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return text;
}

void text_make_printable(char *text)
{
	for (; *text; text++)
		if (iscntrl((unsigned char)*text))
			*text = ' ';
}

void text_write_hex(char *hex, const void *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	const uint8_t *byte = bytes;

	for (size_t i = 0; i < size; i++) {
		*hex++ = digits[byte[i] >> 4];
		*hex++ = digits[byte[i] & 15];
	}
	*hex = '\0';
}

char *text_hex(const void *bytes, size_t size)
{
	char *hex = xmalloc(2 * size + 1);

	text_write_hex(hex, bytes, size);
	return hex;
}

size_t url_base_length(const char *url)
{
	size_t length = strlen(url);

	while (length > 0 && url[length - 1] == '/')
		length--;
	return length > 3 && strncmp(url + length - 3, "/v1", 3) == 0 ? length - 3 : length;
}

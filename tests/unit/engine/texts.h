#pragma once

#include "base/memory.h"

#include <stdio.h>

/* A new string: `start`, `count` times `open`, `middle`, `count` times `close`, and `end`. */
static inline char *nested(const char *start, const char *open, const char *middle,
                           const char *close, const char *end, size_t count)
{
	char *text;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	fputs(start, stream);
	for (size_t i = 0; i < count; i++)
		fputs(open, stream);
	fputs(middle, stream);
	for (size_t i = 0; i < count; i++)
		fputs(close, stream);
	fputs(end, stream);
	fclose(stream);
	return text;
}

#include "engine/crash_report.h"
#include "base/memory.h"

#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz" DIGITS "-_."
#define MAX_NAME_BYTES 48
#define MAX_LINE_DIGITS 6

static const struct crash_phrase {
	const char *start, *phrase;
} phrases[] = {
	{"GGML_ASSERT(", "an assertion failed"},
	{"fatal error", "a fatal error"},
	{"CUDA error: out of memory", "CUDA ran out of memory"},
	{"CUDA error", "a CUDA error"},
	{"terminate called after throwing an instance of 'std::bad_alloc'", "it ran out of memory"},
	{"terminate called", "an uncaught exception"},
};

static const char *phrase_for(const char *text)
{
	for (size_t i = 0; i < COUNT_OF(phrases); i++)
		if (strncmp(text, phrases[i].start, strlen(phrases[i].start)) == 0)
			return phrases[i].phrase;
	return NULL;
}

/* Whether the text up to `end` is NAME.c:LINE, or the same for C++ or CUDA. */
static bool is_source_place(const char *name, const char *end)
{
	static const char *const endings[] = {".c:", ".cpp:", ".cu:", ".cuh:", ".h:"};
	size_t length = strspn(name, NAME_CHARACTERS);
	const char *dot = memrchr(name, '.', length);

	for (size_t i = 0; dot && length <= MAX_NAME_BYTES && i < COUNT_OF(endings); i++) {
		if (strncmp(dot, endings[i], strlen(endings[i])) != 0)
			continue;
		const char *number = name + length + 1;
		size_t digits = strspn(number, DIGITS);

		return digits > 0 && digits <= MAX_LINE_DIGITS && number + digits == end;
	}
	return false;
}

/* ggml aborts with "PATH:LINE: MESSAGE". */
bool crash_report_read(const char *line, char *report, size_t size)
{
	const char *phrase = phrase_for(line);

	if (phrase) {
		snprintf(report, size, "%s", phrase);
		return true;
	}
	const char *space = strchr(line, ' ');
	if (!space || space == line || space[-1] != ':' || !(phrase = phrase_for(space + 1)))
		return false;
	const char *name = space;
	while (name > line && name[-1] != '/')
		name--;
	if (!is_source_place(name, space - 1))
		return false;
	snprintf(report, size, "%s at %.*s", phrase, (int)(space - 1 - name), name);
	return true;
}

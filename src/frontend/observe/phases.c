#include "frontend/observe/phases.h"

#include <stdio.h>
#include <stdlib.h>

const char *const phase_names[PHASES] = {"queue", "load", "pull", "prefill"};

char *phases_header(const struct phases *phases)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	const char *comma = "";

	if (!out)
		abort();
	for (enum phase phase = 0; phase < PHASES; phase++) {
		if (phases->times[phase] < 0)
			continue;
		fprintf(out, "%s%s;dur=%.1f", comma, phase_names[phase],
		        (double)phases->times[phase] / MILLISECOND);
		comma = ", ";
	}
	if (*phases->cache)
		fprintf(out, "%scache;desc=\"%s\"", comma, phases->cache);
	if (fclose(out) != 0)
		abort();
	return text;
}

/* Generated text on its way out: finds stop strings, and holds back what is not yet certain. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct span {
	const char *bytes;
	size_t size;
};

/* Start with the stops set and the rest zero. No stop is empty. */
struct output {
	const struct span *stops;
	size_t stop_count;
	char *text;
	size_t size, capacity, taken;
};

/* True when a stop string came, which is cut off along with all that follows it. */
bool output_append(struct output *output, struct span piece);
/*
 * The text not yet taken, valid until the next append. Unless it is the last, it leaves out an
 * unfinished character and whatever may be the start of a stop string.
 */
struct span output_take(struct output *output, bool last);
void output_finish(struct output *output);

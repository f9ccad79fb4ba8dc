/* The latest output of a model's engines. It may hold prompts, so it stays out of the log. */
#pragma once

#include "bus/stream.h"

#define JOURNAL_LINES 1000

struct journal {
	char *lines[JOURNAL_LINES];
	uint64_t count; /* ever added */
};

void journal_add(struct journal *journal, const char *line);
void journal_finish(struct journal *journal);
/* The last few lines from number `first` on, joined into one, for the caller to free. */
char *journal_tail(const struct journal *journal, uint64_t first);
/* Answers METHOD_LOGS. journal may be NULL. */
void journal_send(const struct journal *journal, uint64_t after, struct stream *stream);

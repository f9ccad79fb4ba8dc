/* The latest output of a model's engines. It may hold prompts, so it stays out of the log. */
#pragma once

#include "bus/stream.h"

#define LOG_BUFFER_LINES 1000

struct log_buffer {
	char *lines[LOG_BUFFER_LINES];
	uint64_t count; /* ever added */
};

void log_buffer_add(struct log_buffer *logs, const char *line);
void log_buffer_finish(struct log_buffer *logs);
/* The last few lines from number `first` on, joined into one, for the caller to free. */
char *log_buffer_tail(const struct log_buffer *logs, uint64_t first);
/* Answers METHOD_LOGS. logs may be NULL. */
void log_buffer_send(const struct log_buffer *logs, uint64_t after, struct stream *stream);

/* A failure in words: what failed, with which values, and what to do next. */
#pragma once

#include "base/memory.h"

#include <stdbool.h>

struct error {
	char message[1536];
};

void error_format(struct error *error, const char *format, ...) PRINTF(2, 3);
/* Puts context and a colon before the message. */
void error_prefix(struct error *error, const char *format, ...) PRINTF(2, 3);

/* Both are false, for `return fail(error, ...)`. */
#define fail(error, ...) (error_format(error, __VA_ARGS__), false)
#define fail_within(error, ...) (error_prefix(error, __VA_ARGS__), false)

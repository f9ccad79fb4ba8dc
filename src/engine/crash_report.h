/*
 * What may be logged of a serving llama-server's output. Its errors quote requests, line breaks and
 * all, so no line is trusted. No I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Writes a fixed phrase, with a place in llama.cpp's source if there is one; or is false. */
bool crash_report_read(const char *line, char *report, size_t size);

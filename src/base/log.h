/* One line an event on stderr. Never pass a key or a prompt. */
#pragma once

#include "base/memory.h"

/* Names this process in each line. Call it before any thread starts. */
void log_set_name(const char *name);
void log_line(const char *level, const char *format, ...) PRINTF(2, 3);

#define log_info(...) log_line("info", __VA_ARGS__)
#define log_warn(...) log_line("warn", __VA_ARGS__)

/* One line an event on stderr, as text or JSON. Never pass a key or a prompt. */
#pragma once

#include "base/settings.h"

/* A text, unless it is empty; or, with no text, a number, unless it is negative. */
struct log_field {
	const char *name; /* NULL ends a list */
	const char *text;
	int64_t number;
};

/* Call these two before any thread starts. The name is this process's, in each line. */
void log_set_name(const char *name);
bool log_configure(const struct settings *settings, struct error *error);

/* fields may be NULL. */
void log_line(bool warning, const struct log_field *fields, const char *format, ...) PRINTF(3, 4);
/* An info line that no --log-level leaves out. */
void log_audit(const struct log_field *fields, const char *message);
/* Lines that were lost because nothing read stderr. */
uint64_t log_dropped(void);

#define log_info(...) log_line(false, NULL, __VA_ARGS__)
#define log_warn(...) log_line(true, NULL, __VA_ARGS__)

/* In place of src/base/log.c: the log is part of the trace. */
#include "base/log.h"
#include "trace.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void log_line(bool warning, const struct log_field *fields, const char *format, ...)
{
	va_list arguments;

	/* Those with fields report requests, of which the clients tell. */
	if (trace_level < (fields ? TRACE_WIRE : TRACE_STORY))
		return;
	va_start(arguments, format);
	char *message = xvformat(format, arguments);

	va_end(arguments);
	trace(sim_current(), "%s: %s", warning ? "warn" : "info", message);
	free(message);
}

uint64_t log_dropped(void)
{
	return 0;
}

void log_audit(const struct log_field *fields, const char *message)
{
	log_line(false, fields, "%s", message);
}

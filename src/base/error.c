#include "base/error.h"

#include <stdio.h>

/* A caller that will not read the message may pass NULL where a header says so. */
void error_format(struct error *error, const char *format, ...)
{
	va_list arguments;

	if (!error)
		return;
	va_start(arguments, format);
	vsnprintf(error->message, sizeof(error->message), format, arguments);
	va_end(arguments);
}

void error_prefix(struct error *error, const char *format, ...)
{
	struct error context;
	struct error cause = *error;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(context.message, sizeof(context.message), format, arguments);
	va_end(arguments);
	error_format(error, "%s: %s", context.message, cause.message);
}

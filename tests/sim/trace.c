#include "trace.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum trace_level trace_level;

void trace_line(const struct sim_host *host, const char *format, ...)
{
	va_list arguments;

	printf("%4" PRId64 ".%06" PRId64 " %-3s ", sim_now() / SECOND,
	       sim_now() % SECOND / MICROSECOND, host ? host->name : "");
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
}

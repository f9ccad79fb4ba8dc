#include "base/log.h"
#include "base/text.h"

#include <stdio.h>
#include <time.h>

static char process_name[64] = "kvyard";

void log_set_name(const char *name)
{
	snprintf(process_name, sizeof(process_name), "%s", name);
}

void log_line(const char *level, const char *format, ...)
{
	char message[2048];
	char stamp[32];
	struct timespec now;
	struct tm utc;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	text_make_printable(message);
	clock_gettime(CLOCK_REALTIME, &now);
	strftime(stamp, sizeof(stamp), "%FT%T", gmtime_r(&now.tv_sec, &utc));
	fprintf(stderr, "%s.%03ldZ %s %s: %s\n", stamp, now.tv_nsec / 1000000, level, process_name,
	        message);
}

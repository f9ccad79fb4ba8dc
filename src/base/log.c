#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_TEXT 2048
#define READER_TIMEOUT_MS 1000

static char process_name[64] = "kvyard";
static bool as_json, only_warnings;
static atomic_bool reader_is_stuck;
static _Atomic uint64_t dropped;

void log_set_name(const char *name)
{
	snprintf(process_name, sizeof(process_name), "%s", name);
}

static bool choose(const char *given, const char *usual, const char *other, bool *is_other,
                   struct error *error)
{
	*is_other = given && strcasecmp(given, other) == 0;
	return !given || *is_other || strcasecmp(given, usual) == 0 ||
	       fail(error, "give %s or %s, not '%s'", usual, other, given);
}

bool log_configure(const struct settings *settings, struct error *error)
{
	if (!choose(settings->log_format, "text", "json", &as_json, error))
		return fail_within(error, "--log-format (KVYARD_LOG_FORMAT)");
	return choose(settings->log_level, "info", "warn", &only_warnings, error) ||
	       fail_within(error, "--log-level (KVYARD_LOG_LEVEL)");
}

uint64_t log_dropped(void)
{
	return dropped;
}

static void put_text(FILE *line, const char *text, bool quoted)
{
	char clean[MAX_TEXT];

	snprintf(clean, sizeof(clean), "%s", text);
	text_make_printable(clean);
	text_make_utf8(clean);
	if (quoted)
		text_put_quoted(line, clean);
	else
		fputs(clean, line);
}

static void put_field(FILE *line, const struct log_field *field)
{
	if (field->text ? !*field->text : field->number < 0)
		return;
	fprintf(line, as_json ? ",\"%s\":" : " %s=", field->name);
	if (field->text)
		put_text(line, field->text, as_json || !text_is_token(field->text));
	else
		fprintf(line, "%" PRId64, field->number);
}

static void put_head(FILE *line, bool warning)
{
	struct timespec now;
	struct tm utc;
	char stamp[32];

	clock_gettime(CLOCK_REALTIME, &now);
	strftime(stamp, sizeof(stamp), "%FT%T", gmtime_r(&now.tv_sec, &utc));
	fprintf(line,
	        as_json ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"process\":" : "%s.%03ldZ %s ",
	        stamp, now.tv_nsec / 1000000, warning ? "warn" : "info");
	put_text(line, process_name, as_json);
	fputs(as_json ? ",\"message\":" : ": ", line);
}

/* A pipe that nobody reads must not stop the cluster, so it gets one wait and then none. */
static void emit(const char *line, size_t size)
{
	struct pollfd out = {.fd = STDERR_FILENO, .events = POLLOUT};
	bool stuck = poll(&out, 1, reader_is_stuck ? 0 : READER_TIMEOUT_MS) == 0;

	reader_is_stuck = stuck;
	if (stuck || fwrite(line, 1, size, stderr) != size)
		dropped++;
}

static void write_line(bool warning, const struct log_field *fields, const char *message)
{
	char *text;
	size_t size;
	FILE *line = open_memstream(&text, &size);

	if (!line)
		return;
	put_head(line, warning);
	put_text(line, message, as_json);
	for (; fields && fields->name; fields++)
		put_field(line, fields);
	fputs(as_json ? "}\n" : "\n", line);
	if (fclose(line) == 0)
		emit(text, size);
	free(text);
}

void log_line(bool warning, const struct log_field *fields, const char *format, ...)
{
	char message[MAX_TEXT];
	va_list arguments;

	if (only_warnings && !warning)
		return;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	write_line(warning, fields, message);
}

void log_audit(const struct log_field *fields, const char *message)
{
	write_line(false, fields, message);
}

#include "base/date.h"
#include "base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define DIGITS "0123456789"

/* Each of these gives what follows, or NULL. */
static const char *take_day(const char *text, struct tm *date)
{
	static const char *const forms[] = {"%Y-%m-%d", "%Y/%m/%d",  "%Y.%m.%d", "%d %b %Y",
	                                    "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"};

	for (size_t i = 0; i < COUNT_OF(forms); i++) {
		*date = (struct tm){0};
		const char *rest = strptime(text, forms[i], date);

		if (rest && date->tm_year >= 70 && !isdigit((unsigned char)*rest))
			return rest;
	}
	return NULL;
}

static const char *take_time(const char *text, struct tm *time)
{
	static const char *const forms[] = {"%I:%M:%S %p", "%I:%M %p", "%I %p", "%H:%M:%S",
	                                    "%H:%M"};
	const char *start = text + strspn(text, "Tt, ");

	for (size_t i = 0; i < COUNT_OF(forms); i++) {
		*time = (struct tm){0};
		const char *rest = strptime(start, forms[i], time);

		if (rest)
			return *rest == '.' ? rest + 1 + strspn(rest + 1, DIGITS) : rest;
	}
	*time = (struct tm){0};
	return text;
}

static const char *take_zone(const char *text, struct tm *zone)
{
	text += strspn(text, " ");
	if (strncasecmp(text, "UTC", 3) == 0 || strncasecmp(text, "GMT", 3) == 0)
		text += 3;
	else if (*text == 'Z' || *text == 'z')
		return text + 1;
	return *text ? strptime(text, "%z", zone) : text;
}

static bool has_year_last(const char *text)
{
	int end = 0;

	(void)!sscanf(text, " %*2[0-9]%*1[-/.]%*2[0-9]%*1[-/.]%*[0-9]%n", &end);
	return end > 0;
}

bool parse_date(const char *text, int64_t *time, struct error *error)
{
	struct tm date, clock, zone = {0};
	const char *rest = take_day(text, &date);

	if (!rest && has_year_last(text))
		return fail(error,
		            "'%.60s' could have the day or the month first; write it as 2027-01-31",
		            text);
	if (!rest)
		return fail(error, "'%.60s' is not a date like 2027-01-31 or 31 Jan 2027", text);
	int day = date.tm_mday;
	int64_t midnight = timegm(&date);
	if (date.tm_mday != day)
		return fail(error, "'%.60s' names a day that its month does not have", text);
	rest = take_zone(take_time(rest, &clock), &zone);
	if (!rest || rest[strspn(rest, " ")])
		return fail(
			error,
			"'%.60s' does not end in a time like 18:00, or a zone like UTC or +02:00",
			text);
	*time = midnight + ((int64_t)clock.tm_hour * 60 + clock.tm_min) * 60 + clock.tm_sec -
	        zone.tm_gmtoff;
	return true;
}

struct phrase format_date(int64_t time)
{
	struct phrase phrase = {"?"};
	struct tm utc;

	if (gmtime_r(&(time_t){time}, &utc))
		strftime(phrase.text, sizeof(phrase.text), "%FT%TZ", &utc);
	return phrase;
}

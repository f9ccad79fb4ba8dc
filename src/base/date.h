/* Dates as people write them, in seconds of Unix time. */
#pragma once

#include "base/error.h"
#include "base/units.h"

/*
 * "2027-01-31", "31 Jan 2027" or "January 31, 2027"; then perhaps a time, as "18:00", "6:30 pm" or
 * RFC 3339's, and a zone. It is midnight and UTC unless the text says otherwise.
 */
bool parse_date(const char *text, int64_t *time, struct error *error);
struct phrase format_date(int64_t time); /* "2027-01-31T18:00:00Z" */

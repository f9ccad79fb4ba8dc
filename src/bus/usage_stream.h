/*
 * The JetStream stream that keeps the latest version of each page of usage. Nothing mirrors it. Its
 * calls block, for some seconds at most for each page, and any thread may make them.
 */
#pragma once

#include "bus/bus.h"

#define USAGE_DEFAULT_RETENTION (HOUR * 24 * 400)
#define USAGE_MAX_PAGES 131072 /* past it, the oldest go */

struct usage_page {
	const char *name; /* tokens of a subject */
	const uint8_t *data;
	size_t size;
};

typedef bool usage_page_reader(void *context, const struct usage_page *page, struct error *error);

/* On the bucket's connection, so that must be open. It does no I/O. */
struct usage_stream *usage_stream_create(struct bus *bus);
void usage_stream_destroy(struct usage_stream *stream);

/* Makes sure that JetStream has it. A retention of 0 leaves the one that it has, or the default. */
bool usage_stream_prepare(struct usage_stream *stream, kvy_duration retention, struct error *error);
/* After a failure, the page may or may not be stored. */
bool usage_stream_write(struct usage_stream *stream, const struct usage_page *page,
                        struct error *error);
/*
 * Reads the pages that were last written at that Unix time or later, until the reader fails. One
 * that is written meanwhile may come twice.
 */
bool usage_stream_read(struct usage_stream *stream, int64_t since, usage_page_reader *read,
                       void *context, struct error *error);

#include "fake/usage_stream.h"
#include "bus/usage_stream.h"
#include "catalogue.h"
#include "chance.h"
#include "fake/bucket.h"
#include "fake/bus.h"

#include <string.h>
#include <utlist.h>

#define SLOW (100 * MILLISECOND)

struct usage_stream {
	struct bus *bus;
};

static struct stored_page *pages;
static kvy_time last_trouble[HOSTS];

const struct stored_page *usage_stream_pages(void)
{
	return pages;
}

kvy_time usage_stream_last_trouble(const struct sim_host *host)
{
	return last_trouble[host->number];
}

struct usage_stream *usage_stream_create(struct bus *bus)
{
	struct usage_stream *stream = xmalloc(sizeof(*stream));

	stream->bus = bus;
	return stream;
}

void usage_stream_destroy(struct usage_stream *stream)
{
	free(stream);
}

static bool conclude(const struct usage_stream *stream, bool is_done, struct error *error)
{
	if (!is_done || sim_blocked() > SLOW)
		last_trouble[nats_host_of(stream->bus)->number] = sim_now() + sim_blocked();
	return is_done || fail(error, "JetStream did not answer, or is full");
}

bool usage_stream_prepare(struct usage_stream *stream, UNUSED kvy_duration retention,
                          struct error *error)
{
	return conclude(stream, jetstream_is_reached(stream->bus), error);
}

static void store(const struct usage_page *page)
{
	struct stored_page *stored = pages;

	while (stored && strcmp(stored->name, page->name) != 0)
		stored = stored->next;
	if (!stored) {
		stored = xcalloc(1, sizeof(*stored));
		stored->name = xstrdup(page->name);
		LL_PREPEND(pages, stored);
	}
	stored->data = memcpy(xreallocarray(stored->data, page->size, 1), page->data, page->size);
	stored->size = page->size;
}

bool usage_stream_write(struct usage_stream *stream, const struct usage_page *page,
                        struct error *error)
{
	bool is_taken = jetstream_is_reached(stream->bus) && jetstream_health != JETSTREAM_FULL;
	bool is_unheard = jetstream_health == JETSTREAM_LOSSY && chance_percent(40);

	if (is_taken && (!is_unheard || chance_percent(50)))
		store(page);
	return conclude(stream, is_taken && !is_unheard, error);
}

bool usage_stream_read(struct usage_stream *stream, UNUSED int64_t since, usage_page_reader *read,
                       void *context, struct error *error)
{
	if (!conclude(stream, jetstream_is_reached(stream->bus), error))
		return false;
	for (const struct stored_page *page = pages; page; page = page->next)
		if (!read(context, &(struct usage_page){page->name, page->data, page->size}, error))
			return false;
	return true;
}

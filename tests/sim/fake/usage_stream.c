/* In place of src/bus/usage_stream.c. It takes pages while NATS is reachable, and keeps none. */
#include "bus/usage_stream.h"

struct usage_stream {
	struct bus *bus;
};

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

static bool check_connection(struct usage_stream *stream, struct error *error)
{
	return bus_is_connected(stream->bus) || fail(error, "no connection");
}

bool usage_stream_prepare(struct usage_stream *stream, UNUSED kvy_duration retention,
                          struct error *error)
{
	return check_connection(stream, error);
}

bool usage_stream_write(struct usage_stream *stream, UNUSED const struct usage_page *page,
                        struct error *error)
{
	return check_connection(stream, error);
}

bool usage_stream_read(struct usage_stream *stream, UNUSED int64_t since,
                       UNUSED usage_page_reader *read, UNUSED void *context, struct error *error)
{
	return check_connection(stream, error);
}

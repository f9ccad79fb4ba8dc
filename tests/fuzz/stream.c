/* Frames of streams over NATS, each preceded by a byte that gives its length. */
#include "../../src/bus/stream.c" // NOLINT(bugprone-suspicious-include): the test stands in for NATS

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct bus {
	struct loop *loop;
	struct streams *streams;
};

struct loop *bus_loop(struct bus *bus)
{
	return bus->loop;
}

struct streams *bus_streams(struct bus *bus)
{
	return bus->streams;
}

bool bus_is_connected(UNUSED struct bus *bus)
{
	return true;
}

void bus_send_frame(UNUSED struct bus *bus, UNUSED const char *peer, const void *data, size_t size,
                    UNUSED bool may_wait)
{
	const uint8_t *bytes = data;
	size_t length = (size_t)(bytes[0] | bytes[1] << 8);

	assert(length <= size - 2);
	Kvy__Frame *frame = message_unpack(&kvy__frame__descriptor, bytes + 2, length);
	assert(frame);
	message_free(frame);
}

static void echo(void *stream, void *data, size_t size)
{
	stream_give(stream, data, size);
}

static void on_ended(UNUSED void *stream, enum stream_result result, const char *error)
{
	assert((result == STREAM_DONE) == (error == NULL));
}

static void on_called(UNUSED void *context, struct stream *stream, unsigned method,
                      const void *data, size_t size)
{
	static const struct stream_handlers handlers = {.message = echo, .ended = on_ended};

	stream_accept(stream, &handlers, stream);
	stream_send(stream, data, size);
	if (method % 2)
		stream_end(stream, method % 4 == 1 ? NULL : "refused");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct bus_handlers handlers = {.called = on_called};
	static struct bus bus;

	if (!bus.loop)
		bus.loop = loop_create();
	bus.streams = streams_create(&bus, &handlers);
	for (size_t at = 0; at < size && data[at] < size - at; at += 1 + data[at])
		streams_receive(bus.streams, "peer", data + at + 1, data[at]);
	streams_fail(bus.streams, NULL, "over");
	streams_destroy(bus.streams);
	return 0;
}

#include "bus/stream.h"
#include "base/digest.h"
#include "base/message.h"
#include "bus/transport.h"

#include "stream.pb-c.h"

#include <string.h>
#include <uthash.h>
#include <utlist.h>

#define FRAME_DATA (128 * KIB)
#define FRAME_COST 128 /* on top of its data, so that tiny frames are bounded too */
/* Small, so that bulk streams leave no long queue ahead of heartbeats and tokens. */
#define WINDOW (512 * KIB)
#define PING_PERIOD SECOND
#define SILENCE_PINGS 15
#define MAX_STREAMS 65536
#define MAX_FIRST_MESSAGE (16 * MIB) /* the largest TenantTable */
#define MAX_ERROR 2048

struct stream_outgoing {
	uint8_t *data;
	size_t size, sent;
	struct stream_outgoing *prev, *next;
};

struct stream {
	uint64_t id;
	struct streams *streams;
	char peer[MEMBER_NAME_SIZE];
	unsigned method; /* until the first frame is sent, or the first message handed over */
	uint64_t boot;   /* of the worker that is called, or 0 */
	unsigned called; /* the method, for as long as an incoming stream lasts */
	const struct stream_handlers *handlers;
	void *context;
	bool incoming, paused, closing, dead;
	bool has_gap; /* data was sent with no connection, so the peer could only fail it */
	unsigned quiet_pings;

	struct stream_outgoing *queue;
	size_t backlog;
	uint64_t frames_sent, cost_sent, credit;

	uint8_t *partial;
	size_t partial_size, partial_length;
	uint64_t frames_received, cost_received, cost_credited;

	struct stream *next_dead;
	UT_hash_handle hh;
};

struct streams {
	struct bus *bus;
	const struct bus_handlers *bus_handlers;
	struct stream *table;
	struct stream *dead; /* freed on a later turn, so that handlers may end any stream */
	uint64_t boot;       /* a worker's own */
	bool awaits_call;    /* so far, any frame may be meant for another worker of its name */
	struct timer *ping;
	struct timer *free_timer;
	uint8_t frame[FRAME_DATA + 2 * MAX_ERROR];
};

static void publish(struct streams *streams, const char *peer, const Kvy__Frame *frame,
                    const void *data, size_t size)
{
	size_t length = kvy__frame__pack(frame, streams->frame + 2);

	streams->frame[0] = (uint8_t)length;
	streams->frame[1] = (uint8_t)(length >> 8);
	if (size)
		memcpy(streams->frame + 2 + length, data, size);
	bus_send_frame(streams->bus, peer, streams->frame, 2 + length + size);
}

static Kvy__Frame next_frame(struct stream *stream, Kvy__Frame__Kind kind)
{
	Kvy__Frame frame = KVY__FRAME__INIT;

	if (!stream->paused)
		stream->cost_credited = stream->cost_received;
	frame.stream = stream->id;
	frame.kind = kind;
	frame.sent = stream->frames_sent;
	frame.consumed = stream->cost_credited;
	return frame;
}

static void send_control(struct stream *stream, Kvy__Frame__Kind kind, const char *error)
{
	Kvy__Frame frame = next_frame(stream, kind);
	char text[MAX_ERROR];

	snprintf(text, sizeof(text), "%s", error ? error : "");
	frame.error = text;
	publish(stream->streams, stream->peer, &frame, NULL, 0);
}

static void retire(struct stream *stream, enum stream_result result, const char *error)
{
	const struct stream_handlers *handlers = stream->handlers;

	stream->dead = true;
	stream->handlers = NULL;
	LL_PREPEND2(stream->streams->dead, stream, next_dead);
	timer_once(stream->streams->free_timer, 0);
	if (handlers)
		handlers->ended(stream->context, result, error);
}

static void lose(struct stream *stream, const char *why)
{
	send_control(stream, KVY__FRAME__KIND__LOST, why);
	retire(stream, STREAM_LOST, why);
}

static void drop_first(struct stream *stream)
{
	struct stream_outgoing *message = stream->queue;

	DL_DELETE(stream->queue, message);
	free(message->data);
	free(message);
}

static void free_dead(void *context)
{
	struct streams *streams = context;

	for (struct stream *stream; streams->table && (stream = streams->dead);) {
		streams->dead = stream->next_dead;
		HASH_DEL(streams->table, stream);
		while (stream->queue)
			drop_first(stream);
		free(stream->partial);
		free(stream);
	}
}

static void pump(struct stream *stream)
{
	while (stream->queue && stream->cost_sent - stream->credit < WINDOW) {
		struct stream_outgoing *message = stream->queue;
		size_t left = message->size - message->sent;
		size_t size = left < FRAME_DATA ? left : FRAME_DATA;
		Kvy__Frame frame = next_frame(stream, KVY__FRAME__KIND__DATA);

		frame.size = message->size;
		if (!stream->incoming && stream->frames_sent == 0) {
			frame.method = stream->method;
			frame.boot = stream->boot;
		}
		publish(stream->streams, stream->peer, &frame, message->data + message->sent, size);
		stream->has_gap |= !bus_is_connected(stream->streams->bus);
		stream->frames_sent++;
		stream->cost_sent += size + FRAME_COST;
		stream->backlog -= size;
		message->sent += size;
		if (message->sent == message->size)
			drop_first(stream);
	}
	if (stream->closing && !stream->queue) {
		send_control(stream, KVY__FRAME__KIND__END, NULL);
		retire(stream, STREAM_DONE, NULL);
	}
}

/* Counts pings, not time, so that a pause of this process is not taken for the peer's silence. */
static void ping(void *context)
{
	struct streams *streams = context;

	for (struct stream *stream = streams->table; stream; stream = stream->hh.next) {
		if (stream->dead)
			continue;
		if (stream->has_gap)
			lose(stream, "the connection to NATS was lost");
		else if (++stream->quiet_pings > SILENCE_PINGS)
			lose(stream, "nothing was heard over NATS for 15s");
		else
			send_control(stream, KVY__FRAME__KIND__CREDIT, NULL);
	}
}

static struct stream *add_stream(struct streams *streams, uint64_t id, const char *peer,
                                 unsigned method)
{
	struct stream *stream = xcalloc(1, sizeof(*stream));

	stream->id = id;
	stream->streams = streams;
	stream->method = method;
	snprintf(stream->peer, sizeof(stream->peer), "%s", peer);
	HASH_ADD(hh, streams->table, id, sizeof(id), stream);
	return stream;
}

static void hand_over(struct stream *stream)
{
	const struct bus_handlers *bus = stream->streams->bus_handlers;
	void *data = stream->partial;
	unsigned method = stream->incoming ? stream->method : 0;

	stream->partial = NULL;
	if (method) {
		stream->method = 0;
		bus->called(bus->context, stream, method, data, stream->partial_size);
	} else if (stream->handlers && stream->handlers->message) {
		stream->handlers->message(stream->context, data, stream->partial_size);
		return;
	}
	free(data);
}

static void take_data(struct stream *stream, uint64_t whole, const uint8_t *data, size_t size)
{
	uint64_t limit =
		stream->incoming && stream->method ? MAX_FIRST_MESSAGE : STREAM_MAX_MESSAGE;

	if (!stream->partial && whole <= limit) {
		stream->partial = xmalloc(whole);
		stream->partial_size = whole;
		stream->partial_length = 0;
	}
	if (!stream->partial || size > stream->partial_size - stream->partial_length ||
	    stream->cost_received - stream->cost_credited >= WINDOW) {
		lose(stream, "a message was larger than allowed");
		return;
	}
	memcpy(stream->partial + stream->partial_length, data, size);
	stream->partial_length += size;
	stream->frames_received++;
	stream->cost_received += size + FRAME_COST;
	if (stream->partial_length == stream->partial_size)
		hand_over(stream);
	if (!stream->dead && !stream->paused &&
	    stream->cost_received - stream->cost_credited >= WINDOW / 2)
		send_control(stream, KVY__FRAME__KIND__CREDIT, NULL);
}

static void take_credit(struct stream *stream, uint64_t consumed)
{
	if (consumed <= stream->credit || consumed > stream->cost_sent)
		return;
	stream->credit = consumed;
	if (!stream->queue)
		return;
	pump(stream);
	if (!stream->queue && stream->handlers && stream->handlers->drained)
		stream->handlers->drained(stream->context);
}

static void take_frame(struct stream *stream, const Kvy__Frame *frame, const uint8_t *data,
                       size_t size)
{
	stream->quiet_pings = 0;
	if (frame->kind == KVY__FRAME__KIND__LOST) {
		retire(stream, STREAM_LOST, frame->error);
	} else if (frame->kind == KVY__FRAME__KIND__END && *frame->error) {
		retire(stream, STREAM_REFUSED, frame->error);
	} else if (frame->sent != stream->frames_received ||
	           (frame->kind == KVY__FRAME__KIND__END && stream->partial)) {
		lose(stream, "NATS dropped a message");
	} else if (frame->kind == KVY__FRAME__KIND__END) {
		retire(stream, STREAM_DONE, NULL);
	} else {
		take_credit(stream, frame->consumed);
		if (!stream->dead && frame->kind == KVY__FRAME__KIND__DATA)
			take_data(stream, frame->size, data, size);
	}
}

static struct stream *stream_of(struct streams *streams, const char *peer, const Kvy__Frame *frame)
{
	Kvy__Frame reply = KVY__FRAME__INIT;
	struct stream *stream;

	HASH_FIND(hh, streams->table, &frame->stream, sizeof(frame->stream), stream);
	if (stream)
		return !stream->dead && strcmp(stream->peer, peer) == 0 ? stream : NULL;
	if (frame->method ? frame->boot && frame->boot != streams->boot : streams->awaits_call)
		return NULL;
	streams->awaits_call = false;
	if (frame->method && HASH_COUNT(streams->table) < MAX_STREAMS) {
		stream = add_stream(streams, frame->stream, peer, frame->method);
		stream->incoming = true;
		stream->called = frame->method;
		return stream;
	}
	if (frame->kind == KVY__FRAME__KIND__DATA || frame->kind == KVY__FRAME__KIND__CREDIT) {
		reply.stream = frame->stream;
		reply.kind = KVY__FRAME__KIND__LOST;
		reply.error = frame->method ? "it has too many calls open"
		                            : "it no longer knows the call";
		publish(streams, peer, &reply, NULL, 0);
	}
	return NULL;
}

void streams_receive(struct streams *streams, const char *peer, const uint8_t *data, size_t size)
{
	size_t length = size < 2 ? SIZE_MAX : (size_t)(data[0] | data[1] << 8);

	if (size < 2 || length > size - 2)
		return;
	Kvy__Frame *frame = message_unpack(&kvy__frame__descriptor, data + 2, length);
	struct stream *stream = frame ? stream_of(streams, peer, frame) : NULL;
	if (stream)
		take_frame(stream, frame, data + 2 + length, size - 2 - length);
	message_free(frame);
}

struct streams *streams_create(struct bus *bus, const struct bus_handlers *handlers)
{
	struct streams *streams = xcalloc(1, sizeof(*streams));

	streams->bus = bus;
	streams->bus_handlers = handlers;
	streams->free_timer = timer_new(bus_loop(bus), free_dead, streams);
	streams->ping = timer_new(bus_loop(bus), ping, streams);
	timer_every(streams->ping, PING_PERIOD);
	return streams;
}

void streams_set_boot(struct streams *streams, uint64_t boot)
{
	streams->boot = boot;
	streams->awaits_call = true;
}

size_t streams_count_calls(const struct streams *streams, unsigned method)
{
	size_t count = 0;

	for (const struct stream *stream = streams->table; stream; stream = stream->hh.next)
		count += !stream->dead && stream->called == method;
	return count;
}

void streams_fail(struct streams *streams, const char *peer, const char *why)
{
	size_t count = HASH_COUNT(streams->table);

	/* Handlers may open streams, which come last and are spared. */
	for (struct stream *stream = streams->table; count > 0; stream = stream->hh.next, count--)
		if (!stream->dead && (!peer || strcmp(stream->peer, peer) == 0))
			lose(stream, why);
}

void streams_destroy(struct streams *streams)
{
	free_dead(streams);
	timer_free(streams->ping);
	timer_free(streams->free_timer);
	free(streams);
}

struct stream *stream_open(struct bus *bus, const char *peer, unsigned method,
                           const struct stream_handlers *handlers, void *context)
{
	struct stream *stream = add_stream(bus_streams(bus), random_u64(), peer, method);

	stream_accept(stream, handlers, context);
	return stream;
}

void stream_address(struct stream *stream, uint64_t boot)
{
	stream->boot = boot;
}

void stream_accept(struct stream *stream, const struct stream_handlers *handlers, void *context)
{
	stream->handlers = handlers;
	stream->context = context;
}

const char *stream_peer(const struct stream *stream)
{
	return stream->peer;
}

void stream_give(struct stream *stream, void *data, size_t size)
{
	struct stream_outgoing *message = xmalloc(sizeof(*message));

	*message = (struct stream_outgoing){.data = data, .size = size};
	DL_APPEND(stream->queue, message);
	stream->backlog += size;
	pump(stream);
}

void stream_send(struct stream *stream, const void *data, size_t size)
{
	stream_give(stream, memcpy(xmalloc(size), data, size), size);
}

void stream_send_message(struct stream *stream, const void *message)
{
	size_t size;
	uint8_t *data = message_pack(message, &size);

	stream_give(stream, data, size);
}

size_t stream_backlog(const struct stream *stream)
{
	return stream->backlog;
}

void stream_pause(struct stream *stream, bool paused)
{
	bool resumes = stream->paused && !paused;

	stream->paused = paused;
	if (resumes)
		send_control(stream, KVY__FRAME__KIND__CREDIT, NULL);
}

void stream_end(struct stream *stream, const char *error)
{
	if (!stream)
		return;
	stream->handlers = NULL;
	if (error) {
		send_control(stream, KVY__FRAME__KIND__END, error);
		retire(stream, STREAM_REFUSED, error);
		return;
	}
	stream->closing = true;
	pump(stream);
}

#include "bus/stream.h"
#include "base/digest.h"
#include "base/message.h"
#include "base/table.h"
#include "bus/transport.h"

#include "stream.pb-c.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define FRAME_DATA (128 * KIB)
#define FRAME_COST 128 /* on top of its data, so that tiny frames are bounded too */
/* Small, so that bulk streams leave no long queue ahead of heartbeats and tokens. */
#define WINDOW (512 * KIB)
#define SMALL_MESSAGE (4 * KIB) /* never waits for other streams */
#define MAX_KNOWN_PEERS 16384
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

/* The streams of one tenant to one peer. */
struct stream_flow {
	struct {
		char peer[MEMBER_NAME_SIZE];
		uint8_t id[STREAM_FLOW_ID_SIZE];
	} key;
	size_t members;
	uint64_t in_flight;
	struct stream *line; /* those that wait for the window; each turn is one frame */
	UT_hash_handle hh;
};

/* A peer that answers wants_ack. 0.1.0 credits late, so a shared window would stall. */
struct acknowledger {
	char name[MEMBER_NAME_SIZE];
	UT_hash_handle hh;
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
	bool incoming, paused, closing, end_sent, dead;
	bool heard;
	bool has_gap; /* data was sent with no connection, so the peer could only fail it */
	unsigned quiet_pings;

	struct stream_outgoing *queue;
	size_t backlog;
	uint64_t frames_sent, cost_sent, credit;

	/* A flow counts what is on the way, not what a paused peer has yet to credit. */
	struct stream_flow *flow;
	uint64_t in_flight;
	uint64_t shared_until;      /* cost_sent, after its last frame that counted */
	struct stream *prev, *next; /* in the flow's line */

	uint8_t *partial;
	size_t partial_size, partial_length;
	uint64_t frames_received, cost_received, cost_credited, cost_acknowledged;

	struct stream *next_dead;
	UT_hash_handle hh;
};

struct streams {
	struct bus *bus;
	const struct bus_handlers *bus_handlers;
	struct stream *table;
	struct stream_flow *flows;
	struct acknowledger *acknowledgers; /* oldest first */
	struct stream *dead; /* freed on a later turn, so that handlers may end any stream */
	uint64_t boot;       /* a worker's own */
	bool awaits_call;    /* so far, any frame may be meant for another worker of its name */
	struct timer *ping;
	struct timer *free_timer;
	uint8_t frame[FRAME_DATA + 2 * MAX_ERROR];
};

static void publish(struct streams *streams, const char *peer, const Kvy__Frame *frame,
                    const void *data, size_t size, bool may_wait)
{
	size_t length = kvy__frame__pack(frame, streams->frame + 2);

	streams->frame[0] = (uint8_t)length;
	streams->frame[1] = (uint8_t)(length >> 8);
	if (size)
		memcpy(streams->frame + 2 + length, data, size);
	bus_send_frame(streams->bus, peer, streams->frame, 2 + length + size, may_wait);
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
	frame.acknowledges = true;
	frame.received = stream->cost_acknowledged = stream->cost_received;
	return frame;
}

static void send_control(struct stream *stream, Kvy__Frame__Kind kind, const char *error)
{
	Kvy__Frame frame = next_frame(stream, kind);
	char text[MAX_ERROR];

	snprintf(text, sizeof(text), "%s", error ? error : "");
	frame.error = text;
	/* Never a ping, so that a peer that has gone back to 0.1.0 answers it. */
	publish(stream->streams, stream->peer, &frame, NULL, 0,
	        stream->flow && kind == KVY__FRAME__KIND__END);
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

static void send_data(struct stream *stream, bool shared)
{
	struct stream_outgoing *message = stream->queue;
	size_t size = MIN(message->size - message->sent, FRAME_DATA);
	Kvy__Frame frame = next_frame(stream, KVY__FRAME__KIND__DATA);

	frame.size = message->size;
	frame.wants_ack = shared;
	if (!stream->incoming && stream->frames_sent == 0) {
		frame.method = stream->method;
		frame.boot = stream->boot;
	}
	publish(stream->streams, stream->peer, &frame, message->data + message->sent, size,
	        stream->flow != NULL);
	stream->has_gap |= !bus_is_connected(stream->streams->bus);
	stream->frames_sent++;
	stream->cost_sent += size + FRAME_COST;
	stream->backlog -= size;
	if (shared) {
		stream->in_flight += size;
		stream->flow->in_flight += size;
		stream->shared_until = stream->cost_sent;
	}
	message->sent += size;
	if (message->sent == message->size)
		drop_first(stream);
}

static void leave_line(struct stream *stream)
{
	if (stream->prev)
		DL_DELETE(stream->flow->line, stream);
	stream->prev = NULL;
}

/* A call's first frame never waits, since the peer refuses the pings of a call it does not know. */
static bool next_is_shared(const struct stream *stream)
{
	return stream->flow && stream->queue->size > SMALL_MESSAGE &&
	       (stream->incoming || stream->frames_sent > 0);
}

static void pump(struct stream *stream, bool has_turn)
{
	while (stream->queue && stream->cost_sent - stream->credit < WINDOW) {
		struct stream_flow *flow = next_is_shared(stream) ? stream->flow : NULL;

		if (flow && (flow->in_flight >= WINDOW || (flow->line && !has_turn))) {
			if (!stream->prev)
				DL_APPEND(flow->line, stream);
			return;
		}
		send_data(stream, flow != NULL);
		has_turn &= !flow;
	}
	if (!stream->closing || stream->queue)
		return;
	if (!stream->end_sent)
		send_control(stream, KVY__FRAME__KIND__END, NULL);
	stream->end_sent = true;
	/* Until then its last frames still count against the flow. */
	if (!stream->in_flight)
		retire(stream, STREAM_DONE, NULL);
}

/* Calls handlers, as do the next three. */
static void resume(struct stream *stream, bool has_turn)
{
	bool had_backlog = stream->queue != NULL;

	if (stream->dead)
		return;
	pump(stream, has_turn);
	if (had_backlog && !stream->queue && stream->handlers && stream->handlers->drained)
		stream->handlers->drained(stream->context);
}

static void give_turns(struct stream_flow *flow)
{
	while (flow->line && flow->in_flight < WINDOW) {
		struct stream *stream = flow->line;

		leave_line(stream);
		resume(stream, true);
	}
}

static void lower_in_flight(struct stream *stream, uint64_t left)
{
	stream->flow->in_flight -= stream->in_flight - left;
	stream->in_flight = left;
	give_turns(stream->flow);
}

static void leave_flow(struct stream *stream)
{
	struct streams *streams = stream->streams;
	struct stream_flow *flow = stream->flow;

	if (!flow)
		return;
	leave_line(stream);
	flow->in_flight -= stream->in_flight;
	stream->in_flight = 0;
	stream->flow = NULL;
	give_turns(flow);
	if (--flow->members == 0 && streams->flows) {
		HASH_DEL(streams->flows, flow);
		free(flow);
	}
}

static void free_dead(void *context)
{
	struct streams *streams = context;

	for (struct stream *stream; streams->table && (stream = streams->dead);) {
		streams->dead = stream->next_dead;
		HASH_DEL(streams->table, stream);
		leave_flow(stream);
		while (stream->queue)
			drop_first(stream);
		free(stream->partial);
		free(stream);
	}
}

static struct acknowledger *find_acknowledger(const struct streams *streams, const char *peer)
{
	struct acknowledger *found;

	HASH_FIND_STR(streams->acknowledgers, peer, found);
	return found;
}

static void forget_acknowledger(struct streams *streams, struct acknowledger *acknowledger)
{
	HASH_DEL(streams->acknowledgers, acknowledger);
	free(acknowledger);
}

/* From each stream's first frame, since a peer may come back as another version. */
static void learn_of_peer(struct stream *stream, bool acknowledges)
{
	struct streams *streams = stream->streams;
	struct acknowledger *known = find_acknowledger(streams, stream->peer);

	stream->heard = true;
	if (acknowledges && !known) {
		known = xmalloc(sizeof(*known));
		memcpy(known->name, stream->peer, sizeof(known->name));
		HASH_ADD_STR(streams->acknowledgers, name, known);
		if (HASH_COUNT(streams->acknowledgers) > MAX_KNOWN_PEERS)
			forget_acknowledger(streams, streams->acknowledgers);
	} else if (!acknowledges) {
		if (known)
			forget_acknowledger(streams, known);
		leave_flow(stream);
		resume(stream, false);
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

static void take_data(struct stream *stream, const Kvy__Frame *frame, const uint8_t *data,
                      size_t size)
{
	uint64_t whole = frame->size;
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
	bool owes_ack = frame->wants_ack && stream->cost_acknowledged < stream->cost_received;
	bool owes_credit =
		!stream->paused && stream->cost_received - stream->cost_credited >= WINDOW / 2;
	if (!stream->dead && (owes_ack || owes_credit))
		send_control(stream, KVY__FRAME__KIND__CREDIT, NULL);
}

static void take_credit(struct stream *stream, const Kvy__Frame *frame)
{
	uint64_t unacknowledged = stream->shared_until - MIN(frame->received, stream->shared_until);

	if (frame->consumed > stream->credit && frame->consumed <= stream->cost_sent)
		stream->credit = frame->consumed;
	if (unacknowledged < stream->in_flight)
		lower_in_flight(stream, unacknowledged);
	if (!stream->heard)
		learn_of_peer(stream, frame->acknowledges);
	resume(stream, false);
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
		if (!stream->heard)
			learn_of_peer(stream, frame->acknowledges);
	} else {
		take_credit(stream, frame);
		if (!stream->dead && frame->kind == KVY__FRAME__KIND__DATA)
			take_data(stream, frame, data, size);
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
		publish(streams, peer, &reply, NULL, 0, false);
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
		count += !stream->dead && !stream->end_sent && stream->called == method;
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
	struct acknowledger *acknowledger, *next;

	free_dead(streams);
	TABLE_DRAIN (streams->acknowledgers, acknowledger, next)
		free(acknowledger);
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

void stream_share(struct stream *stream, const uint8_t *id, size_t size)
{
	struct streams *streams = stream->streams;
	struct stream_flow wanted = {0}, *flow;

	if (stream->flow || size != STREAM_FLOW_ID_SIZE ||
	    !find_acknowledger(streams, stream->peer))
		return;
	memcpy(wanted.key.peer, stream->peer, strlen(stream->peer));
	memcpy(wanted.key.id, id, size);
	HASH_FIND(hh, streams->flows, &wanted.key, sizeof(wanted.key), flow);
	if (!flow) {
		flow = xmalloc(sizeof(*flow));
		*flow = wanted;
		HASH_ADD(hh, streams->flows, key, sizeof(flow->key), flow);
	}
	flow->members++;
	stream->flow = flow;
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
	pump(stream, false);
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
	pump(stream, false);
}

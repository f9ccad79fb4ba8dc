#include "bus/stream.h"
#include "base/message.h"
#include "bus/transport.h"

#include "stream.pb-c.h"

#include <criterion/criterion.h>
#include <string.h>

#define MAX_FRAMES 4096

struct bus {
	const char *name;
	struct bus_handlers handlers;
	struct streams *streams;
	bool disconnected;
	bool is_old; /* it speaks as 0.1.0 */
};

struct stream_side {
	struct bus bus;
	struct stream *stream;
	uint8_t *last;
	size_t last_size, messages;
	bool ended;
	enum stream_result result;
};

static struct stream_side caller, callee;
static struct loop *loop;
static struct {
	struct bus *from;
	uint8_t *data;
	size_t size;
} wire[MAX_FRAMES];
static size_t sent, carried;
static uint8_t payload[3 * MIB];

struct loop *bus_loop(UNUSED struct bus *bus)
{
	return loop;
}

struct streams *bus_streams(struct bus *bus)
{
	return bus->streams;
}

bool bus_is_connected(struct bus *bus)
{
	return !bus->disconnected;
}

/* 0.1.0 neither sends the fields of the shared window, nor reads them. */
static size_t drop_new_fields(uint8_t *data, size_t size)
{
	size_t length = data[0] | data[1] << 8;
	Kvy__Frame *frame = message_unpack(&kvy__frame__descriptor, data + 2, length);

	frame->acknowledges = frame->wants_ack = false;
	frame->received = 0;
	size_t shorter = kvy__frame__pack(frame, data + 2);
	message_free(frame);
	data[0] = shorter;
	data[1] = shorter >> 8;
	memmove(data + 2 + shorter, data + 2 + length, size - 2 - length);
	return size - length + shorter;
}

void bus_send_frame(struct bus *bus, UNUSED const char *peer, const void *data, size_t size,
                    UNUSED bool may_wait)
{
	cr_assert_lt(sent, MAX_FRAMES);
	cr_assert_lt(size, MIB, "above NATS's max_payload");
	wire[sent].from = bus;
	wire[sent].data = memcpy(xmalloc(size), data, size);
	wire[sent].size = callee.bus.is_old ? drop_new_fields(wire[sent].data, size) : size;
	sent++;
}

static void carry_as(size_t frame, const char *sender)
{
	struct stream_side *to = wire[frame].from == &caller.bus ? &callee : &caller;

	streams_receive(to->bus.streams, sender, wire[frame].data, wire[frame].size);
}

/* Carries frames until none is left, except the one numbered `lost`. */
static void carry(size_t lost)
{
	for (; carried < sent; carried++)
		if (carried != lost)
			carry_as(carried, wire[carried].from->name);
}

static void on_message(void *context, void *data, size_t size)
{
	struct stream_side *end = context;

	free(end->last);
	end->last = data;
	end->last_size = size;
	end->messages++;
}

static void on_ended(void *context, enum stream_result result, UNUSED const char *error)
{
	struct stream_side *end = context;

	end->ended = true;
	end->result = result;
}

static const struct stream_handlers handlers = {.message = on_message, .ended = on_ended};

static void on_called(UNUSED void *context, struct stream *stream, unsigned method,
                      UNUSED const void *data, UNUSED size_t size)
{
	cr_assert_eq(method, 7);
	callee.stream = stream;
	stream_accept(stream, &handlers, &callee);
}

static void open_call(void)
{
	loop = loop_create();
	caller.bus = (struct bus){.name = "f"};
	callee.bus = (struct bus){.name = "w", .handlers.called = on_called};
	caller.bus.streams = streams_create(&caller.bus, &caller.bus.handlers);
	callee.bus.streams = streams_create(&callee.bus, &callee.bus.handlers);
	for (size_t i = 0; i < sizeof(payload); i++)
		payload[i] = (uint8_t)(i * 31 + i / 4099);
	caller.stream = stream_open(&caller.bus, "w", 7, &handlers, &caller);
	stream_send(caller.stream, "", 0);
	carry(SIZE_MAX);
}

static void close_call(void)
{
	for (struct stream_side *end = &caller; end; end = end == &caller ? &callee : NULL) {
		streams_fail(end->bus.streams, NULL, "over");
		streams_destroy(end->bus.streams);
		free(end->last);
	}
	while (sent > 0)
		free(wire[--sent].data);
	loop_destroy(loop);
}

TestSuite(stream, .init = open_call, .fini = close_call);

Test(stream, delivers_a_large_message_before_its_end)
{
	stream_send(callee.stream, payload, sizeof(payload));
	stream_end(callee.stream, NULL);
	carry(SIZE_MAX);
	cr_assert(caller.ended && caller.result == STREAM_DONE);
	cr_assert_eq(caller.last_size, sizeof(payload));
	cr_assert_eq(memcmp(caller.last, payload, sizeof(payload)), 0);
}

Test(stream, does_not_wait_out_the_silence_after_sending_with_no_connection)
{
	caller.bus.disconnected = true;
	stream_send(caller.stream, "", 0);
	while (!caller.ended)
		loop_run_for(loop, 10 * MILLISECOND);
	cr_assert(caller.result == STREAM_LOST);
	cr_assert(!callee.ended, "the silence came first");
}

Test(stream, stops_the_sender_while_paused)
{
	stream_pause(caller.stream, true);
	stream_send(callee.stream, payload, sizeof(payload));
	carry(SIZE_MAX);
	cr_assert_gt(stream_backlog(callee.stream), 2 * MIB);
	stream_pause(caller.stream, false);
	carry(SIZE_MAX);
	cr_assert_eq(caller.messages, 1);
}

Test(stream, fails_both_ends_on_a_gap_and_delivers_nothing)
{
	size_t second = sent + 1;

	stream_send(callee.stream, payload, sizeof(payload));
	carry(second);
	cr_assert(caller.ended && caller.result == STREAM_LOST);
	cr_assert(callee.ended && callee.result == STREAM_LOST);
	cr_assert_eq(caller.messages, 0);
}

Test(stream, does_not_take_a_lost_last_message_for_success)
{
	size_t last = sent;

	stream_send(callee.stream, "x", 1);
	stream_end(callee.stream, NULL);
	carry(last);
	cr_assert(caller.ended && caller.result == STREAM_LOST);
}

Test(stream, fails_on_a_repeated_frame)
{
	size_t frame = sent;

	stream_send(callee.stream, "x", 1);
	carry(SIZE_MAX);
	carry_as(frame, "w");
	cr_assert(caller.messages == 1 && caller.ended && caller.result == STREAM_LOST);
}

Test(stream, ignores_frames_from_another_member)
{
	stream_send(callee.stream, "x", 1);
	carry_as(sent - 1, "w2");
	cr_assert(caller.messages == 0 && !caller.ended);
}

Test(stream, tells_a_refusal_from_a_loss)
{
	stream_end(callee.stream, "no");
	carry(SIZE_MAX);
	cr_assert(caller.ended && caller.result == STREAM_REFUSED);
}

Test(stream, delivers_nothing_from_a_frame_cut_short)
{
	stream_send(callee.stream, "message", 7);
	size_t frame = sent - 1;
	wire[frame].size--;
	stream_end(callee.stream, NULL);
	carry(SIZE_MAX);
	cr_assert(caller.messages == 0 && caller.ended && caller.result == STREAM_LOST);
}

#define CROWD 30
#define ONE_WINDOW (750 * KIB) /* with the frame that fills it, and a little of others */

static const uint8_t loud[STREAM_FLOW_ID_SIZE] = {1}, quiet[STREAM_FLOW_ID_SIZE] = {2};

static struct stream *open_shared(const uint8_t *id)
{
	struct stream *stream = stream_open(&caller.bus, "w", 7, &handlers, &caller);

	stream_share(stream, id, STREAM_FLOW_ID_SIZE);
	stream_send(stream, "", 0);
	return stream;
}

static struct stream *upload(const uint8_t *id, size_t size)
{
	struct stream *stream = open_shared(id);

	stream_send(stream, payload, size);
	return stream;
}

static void hear_from_callee(void)
{
	stream_send(callee.stream, "", 0);
	carry(SIZE_MAX);
}

static size_t bytes_on_the_way(void)
{
	size_t bytes = 0;

	for (size_t i = carried; i < sent; i++)
		bytes += wire[i].size;
	return bytes;
}

/* Gives the longest queue that the link had. */
static size_t carry_slowly(void)
{
	size_t most = 0;

	for (; carried < sent; carried++) {
		most = bytes_on_the_way() > most ? bytes_on_the_way() : most;
		carry_as(carried, wire[carried].from->name);
	}
	return most;
}

Test(stream, a_tenants_uploads_queue_one_window_ahead_of_others_and_of_small_messages)
{
	hear_from_callee();
	for (int i = 0; i < CROWD; i++)
		upload(loud, 600 * KIB);
	cr_assert_lt(bytes_on_the_way(), ONE_WINDOW);
	cr_assert_eq(stream_backlog(upload(quiet, 50 * KIB)), 0);
	cr_assert_eq(stream_backlog(upload(loud, KIB)), 0);
	cr_assert_lt(carry_slowly(), ONE_WINDOW);
	cr_assert_eq(callee.messages, CROWD + 2);
	cr_assert_eq(memcmp(callee.last, payload, 600 * KIB), 0);
}

Test(stream, a_short_upload_gets_its_turn_beside_a_long_one)
{
	hear_from_callee();
	upload(loud, sizeof(payload));
	upload(loud, 200 * KIB);
	carry(SIZE_MAX);
	cr_assert(callee.messages == 2 && callee.last_size == sizeof(payload));
}

Test(stream, what_was_sent_counts_against_the_window_after_its_end)
{
	hear_from_callee();
	for (int i = 0; i < CROWD; i++) {
		stream_end(upload(loud, 100 * KIB), NULL);
		loop_run_for(loop, MILLISECOND);
	}
	cr_assert_lt(carry_slowly(), ONE_WINDOW);
	cr_assert(callee.messages == CROWD && callee.result == STREAM_DONE);
	cr_assert_eq(streams_count_calls(callee.bus.streams, 7), 1);
}

Test(stream, a_paused_or_failed_one_does_not_hold_up_its_tenants_others)
{
	hear_from_callee();
	struct stream *paused = open_shared(loud);
	carry(SIZE_MAX);
	stream_pause(callee.stream, true);
	stream_send(paused, payload, sizeof(payload));
	upload(loud, sizeof(payload));
	carry(SIZE_MAX);
	cr_assert(callee.messages == 1 && stream_backlog(paused) > 2 * MIB);

	struct stream *failed = upload(loud, sizeof(payload));
	struct stream *waiting = upload(loud, 100 * KIB);
	cr_assert_gt(stream_backlog(waiting), 0);
	stream_end(failed, "the client has gone");
	while (stream_backlog(waiting) && !caller.ended)
		loop_run_for(loop, MILLISECOND);
	cr_assert_not(caller.ended);
}

Test(stream, nothing_waits_for_the_acknowledgements_of_a_0_1_0_peer)
{
	hear_from_callee();
	callee.bus.is_old = true;
	upload(loud, 300 * KIB);
	carry(SIZE_MAX);
	for (int i = 0; i < CROWD; i++)
		cr_assert_eq(stream_backlog(upload(loud, 100 * KIB)), 0);
	carry(SIZE_MAX);
	cr_assert_eq(callee.messages, CROWD + 1);
}

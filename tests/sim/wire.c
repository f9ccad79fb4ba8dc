#include "wire.h"
#include "base/message.h"
#include "check/check.h"
#include "describe.h"
#include "fake/bus.h"
#include "trace.h"

#include "stream.pb-c.h"

#include <inttypes.h>
#include <string.h>

#define MAX_ORDERS 1024 /* on their way at once */

struct frame_view {
	Kvy__Frame *frame;
	const uint8_t *data;
	size_t size;
};

/* When each worker sent the last heartbeat that a frontend has. */
struct heartbeat_times {
	kvy_time of[WORKERS];
};

static struct heartbeat_times heard[HOSTS];
static struct sent_order {
	uint64_t stream;
	struct heartbeat_times heard;
} sent_orders[MAX_ORDERS];
static size_t order_count;
static kvy_time last_frame;
static size_t replica_counts[WORKERS];
static struct description traced_replicas[WORKERS];
/* A worker answers an order in the turn in which it arrives. */
static Kvy__Order *last_order;
static uint64_t last_order_stream;

static struct frame_view read_frame(const uint8_t *data, size_t size)
{
	size_t length = (size_t)(data[0] | data[1] << 8);

	return (struct frame_view){message_unpack(&kvy__frame__descriptor, data + 2, length),
	                           data + 2 + length, size - 2 - length};
}

static void *read_call(struct frame_view view, const ProtobufCMessageDescriptor *type)
{
	void *message = message_unpack(type, view.data, view.size);

	if (!message || view.frame->size != view.size)
		abort();
	return message;
}

void wire_note_broadcast(const struct sim_host *host, enum topic topic, const void *message)
{
	if (trace_level == TRACE_WIRE)
		trace(host, "  broadcasts %s",
		      ((const ProtobufCMessage *)message)->descriptor->name);
	if (topic != TOPIC_HEARTBEAT)
		return;
	replica_counts[host->number] = ((const Kvy__Heartbeat *)message)->n_replicas;
	if (!trace_level)
		return;
	const struct description replicas = describe_replicas(message);

	if (strcmp(replicas.text, traced_replicas[host->number].text) != 0)
		trace(host, "reports [%s]", replicas.text);
	traced_replicas[host->number] = replicas;
}

static void note_call(const struct bus *sender, const char *peer, struct frame_view view)
{
	const struct sim_host *host = nats_host_of(sender);
	void *message = NULL;

	switch (view.frame->method) {
	case KVY__METHOD__METHOD_ORDER:
		message = read_call(view, &kvy__order__descriptor);
		trace(host, "orders %s: %s", peer, describe_order(message).text);
		sent_orders[order_count++ % MAX_ORDERS] =
			(struct sent_order){view.frame->stream, heard[host->number]};
		check_order_sent(host, node_number(peer), message);
		break;
	case KVY__METHOD__METHOD_INFER:
		message = read_call(view, &kvy__infer_request__descriptor);
		check_request_sent(host, node_number(peer), message);
		break;
	case KVY__METHOD__METHOD_COPY:
		message = read_call(view, &kvy__copy_order__descriptor);
		trace(host, "has %s copy from %s", peer, ((Kvy__CopyOrder *)message)->source->node);
		check_copy_sent(host, node_number(peer), message);
		break;
	case KVY__METHOD__METHOD_TENANTS:
		message = read_call(view, &kvy__tenant_table__descriptor);
		check_tenants_sent(host, node_number(peer), message);
		break;
	default:
		break;
	}
	message_free(message);
}

static kvy_time last_order_knew(const struct sim_host *worker)
{
	for (size_t i = 0; i < MAX_ORDERS; i++)
		if (sent_orders[i].stream == last_order_stream)
			return sent_orders[i].heard.of[worker->number];
	abort();
}

static void note_answer(const struct sim_host *host, const char *error)
{
	trace(host, "%s order %" PRIu64 "%s%s", *error ? "refuses" : "obeys", last_order->revision,
	      *error ? ": " : "", error);
	if (!*error)
		check_order_obeyed(host, last_order, last_order_knew(host));
	last_order_stream = 0;
}

void wire_note_frame(const struct bus *sender, const char *peer, const uint8_t *data, size_t size)
{
	const struct sim_host *host = nats_host_of(sender);
	struct frame_view view = read_frame(data, size);
	const Kvy__Frame *frame = view.frame;

	last_frame = sim_now();
	if (trace_level == TRACE_WIRE)
		trace(host, "  to %s: stream %08" PRIx64 " %s, method %u, %zu bytes %s", peer,
		      frame->stream >> 32,
		      protobuf_c_enum_descriptor_get_value(&kvy__frame__kind__descriptor,
		                                           (int)frame->kind)
		              ->name,
		      frame->method, view.size, frame->error);
	if (frame->method)
		note_call(sender, peer, view);
	else if (!is_frontend(host) && frame->stream == last_order_stream &&
	         frame->kind == KVY__FRAME__KIND__END)
		note_answer(host, frame->error);
	message_free(view.frame);
}

void wire_note_arrival(const uint8_t *data, size_t size)
{
	if (is_frontend(sim_current()))
		return;
	struct frame_view view = read_frame(data, size);

	if (view.frame->method == KVY__METHOD__METHOD_ORDER) {
		message_free(last_order);
		last_order = read_call(view, &kvy__order__descriptor);
		last_order_stream = view.frame->stream;
	}
	message_free(view.frame);
}

void wire_note_heartbeat(const struct sim_host *worker, kvy_time sent)
{
	heard[sim_current()->number].of[worker->number] = sent;
}

kvy_time wire_last_frame(void)
{
	return last_frame;
}

size_t wire_replica_count(const struct sim_host *host)
{
	return replica_counts[host->number];
}

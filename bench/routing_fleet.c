/*
 * Many workers in one process, for a real frontend. Each logs in to NATS with its own join file,
 * beats as a busy worker does, and claims blocks that do not exist. Once one is told to load a
 * model, all have it, and answer at once. It prints a line each time that all have sent a dump.
 *
 * Usage: bench-routing-fleet BLOCKS_EACH JOIN_FILE...
 */
#include "base/digest.h"
#include "base/message.h"
#include "bus/stream.h"
#include "trust/certificate.h"
#include "trust/join.h"

#include "control.pb-c.h"

#include <stdio.h>
#include <sys/param.h>

#define HEARTBEAT_PERIOD (250 * MILLISECOND)
#define PAGE 4096

struct worker {
	struct join join;
	ProtobufCBinaryData public_key;
	struct bus *bus;
	struct timer *pulse;
	uint64_t boot;
};

static Kvy__Order *order;
static size_t worker_count, blocks_each, dumps;

static void send_heartbeat(void *context)
{
	struct worker *worker = context;
	Kvy__Heartbeat heartbeat = KVY__HEARTBEAT__INIT;
	Kvy__Resources resources = KVY__RESOURCES__INIT;
	Kvy__Replica replica = KVY__REPLICA__INIT, *replicas[] = {&replica};

	resources.memory = 64 * GIB;
	resources.has_builtin = true;
	heartbeat.resources = &resources;
	heartbeat.boot = worker->boot;
	heartbeat.public_key = worker->public_key;
	heartbeat.replicas = replicas;
	if (order) {
		heartbeat.n_replicas = 1;
		replica.model = order->model;
		replica.spec_digest = order->load->spec_digest;
		replica.order_revision = order->revision;
		replica.budget = order->budget;
		replica.phase = KVY__REPLICA__PHASE__READY;
	}
	bus_broadcast(worker->bus, TOPIC_HEARTBEAT, &heartbeat);
	timer_once(worker->pulse, HEARTBEAT_PERIOD);
}

static void send_dump(struct stream *stream)
{
	static uint64_t hints[PAGE];
	static uint32_t ones[PAGE];
	Kvy__BlockEvents events = KVY__BLOCK_EVENTS__INIT;

	for (size_t i = 0; i < PAGE; i++)
		ones[i] = 1;
	events.hints = hints;
	events.layouts = events.tiers = ones;
	for (size_t sent = 0; sent < blocks_each; sent += PAGE) {
		random_fill(hints, sizeof(hints));
		events.n_hints = events.n_layouts = events.n_tiers = MIN(PAGE, blocks_each - sent);
		stream_send_message(stream, &events);
	}
	if (++dumps % worker_count == 0) {
		puts("dumped");
		fflush(stdout);
	}
}

static void on_body(void *stream, void *data, UNUSED size_t size)
{
	Kvy__InferHead head = KVY__INFER_HEAD__INIT;

	head.status = 200;
	head.content_type = "application/json";
	stream_send_message(stream, &head);
	stream_send(stream, "{}", 2);
	stream_end(stream, NULL);
	free(data);
}

static void on_ended(UNUSED void *stream, UNUSED enum stream_result result,
                     UNUSED const char *error)
{
}

static void on_called(UNUSED void *worker, struct stream *stream, unsigned method, const void *data,
                      size_t size)
{
	static const struct stream_handlers handlers = {.message = on_body, .ended = on_ended};

	if (method == KVY__METHOD__METHOD_INFER) {
		stream_accept(stream, &handlers, stream);
		return;
	}
	if (method == KVY__METHOD__METHOD_DUMP)
		send_dump(stream);
	if (method == KVY__METHOD__METHOD_ORDER && !order)
		order = message_unpack(&kvy__order__descriptor, data, size);
	stream_end(stream, NULL);
}

static void on_heard(UNUSED void *worker, UNUSED enum topic topic, UNUSED const char *sender,
                     UNUSED const void *data, UNUSED size_t size)
{
}

static bool start(struct worker *worker, struct loop *loop, const char *path, struct error *error)
{
	const struct bus_handlers handlers = {on_heard, on_called, worker};
	struct join *join = &worker->join;

	if (!join_read(path, MEMBER_WORKER, join, error))
		return false;
	worker->public_key = key_public(join->identity.key);
	worker->boot = random_u64();
	worker->pulse = timer_new(loop, send_heartbeat, worker);
	worker->bus = bus_connect(loop, &join->login, MEMBER_WORKER, join->name, &handlers, error);
	if (worker->bus)
		bus_set_boot(worker->bus, worker->boot);
	return worker->bus != NULL;
}

int main(int argc, char **argv)
{
	static struct worker *workers;
	struct loop *loop = loop_create();
	struct error error;

	if (argc < 3) {
		fputs("usage: BLOCKS_EACH JOIN_FILE...\n", stderr);
		return 2;
	}
	blocks_each = strtoul(argv[1], NULL, 10);
	worker_count = (size_t)argc - 2;
	workers = xcalloc(worker_count, sizeof(*workers));
	for (size_t i = 0; i < worker_count; i++) {
		if (!start(&workers[i], loop, argv[2 + i], &error)) {
			fprintf(stderr, "%s\n", error.message);
			return 1;
		}
	}
	for (size_t i = 0; i < worker_count; i++)
		timer_once(workers[i].pulse, (kvy_duration)(workers[i].boot % HEARTBEAT_PERIOD));
	loop_run(loop);
	return 0;
}

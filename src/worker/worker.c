#include "worker/worker.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "bus/stream.h"
#include "worker/announcer.h"
#include "worker/engines/replicas.h"
#include "worker/engines/supplier.h"

#include <unistd.h>

#define HEARTBEAT_PERIOD SECOND
#define BUSY_HEARTBEAT_PERIOD (200 * MILLISECOND)
/* How long a worker that is cut off goes on honouring the keys it knows. */
#define TENANTS_TRUST (15 * MINUTE)

struct worker {
	struct loop *loop;
	struct bus *bus;
	struct block_service *blocks;
	struct announcer announcer;
	struct supply *supply;
	struct replicas *replicas;
	struct timer *pulse;
	uint64_t tenants_revision;
	bool has_tenants;
	bool leaving;
};

static void send_heartbeat(void *context)
{
	struct worker *worker = context;
	struct store *store = block_service_store(worker->blocks);
	struct store_usage usage = store_usage(store);
	Kvy__Heartbeat heartbeat = KVY__HEARTBEAT__INIT;
	Kvy__Replica *replicas[MAX_REPLICAS];
	bool starting = replicas_report(worker->replicas, &heartbeat, replicas);

	heartbeat.boot = worker->announcer.boot;
	heartbeat.pid = (uint32_t)getpid();
	heartbeat.local_url = (char *)block_service_local_url(worker->blocks);
	heartbeat.data_url = (char *)block_service_data_url(worker->blocks);
	heartbeat.stock = supply_stock(worker->supply);
	heartbeat.last_events = worker->announcer.last_number;
	heartbeat.tenants_revision = store_tenants_settled(store);
	heartbeat.blocks = usage.blocks;
	heartbeat.ram_bytes = usage.ram_bytes;
	heartbeat.disk_bytes = usage.disk_bytes;
	heartbeat.leaving = worker->leaving;
	bus_broadcast(worker->bus, TOPIC_HEARTBEAT, &heartbeat);
	bool busy = starting || heartbeat.tenants_revision < worker->tenants_revision;
	timer_once(worker->pulse, busy ? BUSY_HEARTBEAT_PERIOD : HEARTBEAT_PERIOD);
}

static void on_heard(void *context, UNUSED enum topic topic, const char *sender, const void *data,
                     size_t size)
{
	struct worker *worker = context;
	Kvy__Beacon *beacon = message_unpack(&kvy__beacon__descriptor, data, size);

	if (!beacon)
		return;
	if (worker->has_tenants && beacon->tenants_revision <= worker->tenants_revision)
		block_service_trust_until(worker->blocks, clock_now() + TENANTS_TRUST);
	announcer_hear(&worker->announcer, sender);
	if (beacon->starting)
		send_heartbeat(worker);
	message_free(beacon);
}

static void take_tenants(struct worker *worker, struct stream *stream, const void *data,
                         size_t size)
{
	Kvy__TenantTable *table = message_unpack(&kvy__tenant_table__descriptor, data, size);

	if (table && (!worker->has_tenants || table->revision > worker->tenants_revision)) {
		worker->has_tenants = true;
		worker->tenants_revision = table->revision;
		block_service_set_tenants(worker->blocks, table);
		block_service_trust_until(worker->blocks, clock_now() + TENANTS_TRUST);
		/* The first beacon may be a second away. */
		announcer_hear(&worker->announcer, stream_peer(stream));
		send_heartbeat(worker);
	}
	stream_end(stream, table ? NULL : "the table of tenants is malformed");
	message_free(table);
}

static void take_order(struct worker *worker, struct stream *stream, const void *data, size_t size)
{
	Kvy__Order *order = message_unpack(&kvy__order__descriptor, data, size);
	struct error error = {"the order is malformed"};
	bool taken = order && replicas_order(worker->replicas, order, stream_peer(stream), &error);

	/* So that the frontend sees the order's effect before its acknowledgement. */
	send_heartbeat(worker);
	stream_end(stream, taken ? NULL : error.message);
	message_free(order);
}

static void on_called(void *context, struct stream *stream, unsigned method, const void *data,
                      size_t size)
{
	struct worker *worker = context;

	switch (method) {
	case KVY__METHOD__METHOD_ORDER:
		take_order(worker, stream, data, size);
		break;
	case KVY__METHOD__METHOD_TENANTS:
		take_tenants(worker, stream, data, size);
		break;
	case KVY__METHOD__METHOD_INFER:
		replicas_serve(worker->replicas, stream, data, size);
		break;
	case KVY__METHOD__METHOD_LOGS:
		replicas_send_logs(worker->replicas, stream, data, size);
		break;
	case KVY__METHOD__METHOD_DUMP:
		announcer_dump(&worker->announcer, stream);
		break;
	default:
		stream_end(stream,
		           "kvyard " KVYARD_VERSION " does not know this call; upgrade the worker");
	}
}

static void flush_notes(void *context)
{
	struct worker *worker = context;

	announcer_flush(&worker->announcer);
}

static bool start(struct worker *worker, const struct settings *settings,
                  const struct bus_login *login, const char *name, struct error *error)
{
	const struct bus_handlers handlers = {on_heard, on_called, worker};
	const struct block_hooks hooks = announcer_init(&worker->announcer, worker->loop);

	worker->blocks = block_service_create(worker->loop, settings, &hooks, error);
	if (!worker->blocks)
		return false;
	worker->bus = bus_connect(worker->loop, login, MEMBER_WORKER, name, &handlers, error);
	if (!worker->bus)
		return false;
	worker->announcer.blocks = worker->blocks;
	worker->announcer.bus = worker->bus;
	worker->supply = supply_create(worker->loop, worker->bus, worker->blocks, settings, error);
	if (!worker->supply)
		return false;
	const struct replica_host host = {
		.loop = worker->loop,
		.bus = worker->bus,
		.blocks = worker->blocks,
		.supply = worker->supply,
		.settings = settings,
		.node = name,
		.changed = send_heartbeat,
		.answered = flush_notes,
		.context = worker,
	};
	worker->replicas = replicas_create(&host, error);
	return worker->replicas != NULL;
}

bool worker_run(const struct settings *settings, const struct bus_login *login, const char *name,
                struct error *error)
{
	int lock = directory_lock(settings->dir, error);

	if (lock < 0)
		return false;
	struct worker worker = {.loop = loop_create()};
	worker.pulse = timer_new(worker.loop, send_heartbeat, &worker);
	bool started = start(&worker, settings, login, name, error);
	if (started) {
		loop_stop_on_signals(worker.loop);
		log_info("serving blocks at %s", block_service_data_url(worker.blocks));
		send_heartbeat(&worker);
		loop_run(worker.loop);
		worker.leaving = true;
		send_heartbeat(&worker);
	}
	bus_stop(worker.bus);
	replicas_destroy(worker.replicas);
	supply_destroy(worker.supply);
	announcer_stop(&worker.announcer);
	block_service_destroy(worker.blocks);
	bus_destroy(worker.bus);
	timer_free(worker.pulse);
	loop_destroy(worker.loop);
	close(lock);
	return started;
}

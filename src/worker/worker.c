#include "worker/worker.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/log.h"
#include "base/message.h"
#include "base/units.h"
#include "bus/stream.h"
#include "loop/drain.h"
#include "trust/certificate.h"
#include "worker/checkpoints/downloader.h"
#include "worker/directory/directory.h"
#include "worker/directory/tunnel.h"
#include "worker/engines/replicas.h"
#include "worker/exporter.h"
#include "worker/resp/service.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define HEARTBEAT_PERIOD SECOND
#define BUSY_HEARTBEAT_PERIOD (200 * MILLISECOND)
/* How long a worker that is cut off goes on honouring the keys it knows. */
#define TENANTS_TRUST (15 * MINUTE)
#define ADMISSION_TIMEOUT (15 * SECOND)
#define MAX_SKEW_SECONDS 300

struct worker {
	struct tls *tls;
	char *ready_path;
	ProtobufCBinaryData public_key;
	struct loop *loop;
	struct bus *bus;
	struct block_service *blocks;
	struct resp_service *resp; /* optional */
	uint64_t boot;
	struct worker_directory directory;
	struct downloader *downloader;
	struct replicas *replicas;
	struct worker_metrics metrics;
	struct exporter *exporter; /* optional */
	struct timer *heartbeat_timer;
	uint64_t tenants_revision;
	bool has_tenants;
	bool draining, leaving;
	uint64_t announced_revision; /* the highest of any beacon */
	kvy_time doubted_since;      /* 0 while beacons confirm the table */
	bool warned_of_clock, warned_of_admission;
};

static size_t count_requests(void *context)
{
	const struct worker *worker = context;

	return bus_count_calls(worker->bus, KVY__METHOD__METHOD_INFER);
}

static void send_heartbeat(void *context)
{
	struct worker *worker = context;
	struct store *store = block_service_store(worker->blocks);
	struct store_usage usage = store_usage(store);
	Kvy__Heartbeat heartbeat = KVY__HEARTBEAT__INIT;
	Kvy__Replica *replicas[MAX_REPLICAS];
	bool starting = replicas_report(worker->replicas, &heartbeat, replicas);

	heartbeat.boot = worker->boot;
	heartbeat.pid = (uint32_t)getpid();
	heartbeat.local_url = (char *)block_service_local_url(worker->blocks);
	heartbeat.data_url = (char *)block_service_data_url(worker->blocks);
	resp_service_report(worker->resp, &heartbeat);
	heartbeat.stock = downloader_report(worker->downloader);
	block_service_report(worker->blocks, &heartbeat);
	worker_metrics_report(&worker->metrics, &heartbeat);
	heartbeat.last_events = block_events_last_number(worker->directory.events);
	heartbeat.tenants_revision = store_tenants_settled(store);
	heartbeat.blocks = usage.blocks;
	heartbeat.ram_bytes = usage.ram_bytes;
	heartbeat.disk_bytes = usage.disk_bytes;
	heartbeat.pins = usage.pins;
	heartbeat.version = KVYARD_VERSION;
	heartbeat.public_key = worker->public_key;
	heartbeat.requests = (uint32_t)count_requests(worker);
	heartbeat.draining = worker->draining;
	heartbeat.leaving = worker->leaving;
	bus_broadcast(worker->bus, TOPIC_HEARTBEAT, &heartbeat);
	bool busy = starting || heartbeat.tenants_revision < worker->tenants_revision;
	timer_once(worker->heartbeat_timer, busy ? BUSY_HEARTBEAT_PERIOD : HEARTBEAT_PERIOD);
}

static void warn_of_faults(struct worker *worker, const Kvy__Beacon *beacon)
{
	double skew = difftime(time(NULL), beacon->time);
	double size = fmin(fabs(skew), INT32_MAX);

	if (size > MAX_SKEW_SECONDS && !worker->warned_of_clock)
		log_warn(
			"this host's clock is %s %s the frontend's, so certificates may be refused",
			format_duration((kvy_duration)size * SECOND).text,
			skew > 0 ? "ahead of" : "behind");
	worker->warned_of_clock |= size > MAX_SKEW_SECONDS;
	if (!worker->doubted_since || worker->warned_of_admission ||
	    clock_now() - worker->doubted_since < ADMISSION_TIMEOUT)
		return;
	worker->warned_of_admission = true;
	log_warn("no frontend (kvyard %.20s) admits this node (kvyard " KVYARD_VERSION
	         "): it was removed, a newer join file has replaced this one, or JetStream has "
	         "lost its data",
	         beacon->version);
}

static void trust_tenants(struct worker *worker)
{
	block_service_trust_until(worker->blocks, clock_now() + TENANTS_TRUST);
	worker->doubted_since = 0;
}

/* A frontend that is behind the others, or whose JetStream was emptied, confirms nothing. */
static void check_tenants(struct worker *worker, uint64_t revision)
{
	worker->announced_revision = MAX(worker->announced_revision, revision);
	if (worker->has_tenants && revision == worker->announced_revision &&
	    revision <= worker->tenants_revision)
		trust_tenants(worker);
	else if (!worker->doubted_since)
		worker->doubted_since = clock_now();
}

static void on_heard(void *context, UNUSED enum topic topic, const char *sender, const void *data,
                     size_t size)
{
	struct worker *worker = context;
	Kvy__Beacon *beacon = message_unpack(&kvy__beacon__descriptor, data, size);

	if (!beacon)
		return;
	check_tenants(worker, beacon->tenants_revision);
	warn_of_faults(worker, beacon);
	directory_client_hear(worker->directory.client, sender);
	if (beacon->starting)
		send_heartbeat(worker);
	message_free(beacon);
}

/* For probes, since a worker need have no port: the file exists from admission until SIGTERM. */
static void show_readiness(const struct worker *worker, bool ready)
{
	int fd = ready ? open(worker->ready_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644) : -1;

	if (fd >= 0)
		close(fd);
	else if (ready)
		log_warn("cannot write %s: %m", worker->ready_path);
	else
		unlink(worker->ready_path);
}

static void take_tenants(struct worker *worker, struct stream *stream, const void *data,
                         size_t size)
{
	Kvy__TenantTable *table = message_unpack(&kvy__tenant_table__descriptor, data, size);
	struct error error;

	if (table && *table->certificate &&
	    (!tls_renew(worker->tls, table->certificate, &error) ||
	     !exporter_renew(worker->exporter, table->certificate, &error)))
		log_warn("cannot renew: %s", error.message);
	if (table && (!worker->has_tenants || table->revision > worker->tenants_revision)) {
		if (!worker->has_tenants)
			show_readiness(worker, !worker->draining);
		worker->has_tenants = true;
		worker->tenants_revision = table->revision;
		worker_metrics_set_tenants(&worker->metrics, table);
		block_service_set_tenants(worker->blocks, table);
		trust_tenants(worker);
		/* The first beacon may be a second away. */
		directory_client_hear(worker->directory.client, stream_peer(stream));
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
	case KVY__METHOD__METHOD_METRICS:
		worker_metrics_send(&worker->metrics, stream);
		break;
	case KVY__METHOD__METHOD_DUMP:
		block_events_dump(worker->directory.events, stream);
		break;
	case KVY__METHOD__METHOD_RELAY:
		tunnel_accept(worker->loop, stream, worker->blocks);
		break;
	default:
		stream_end(stream,
		           "kvyard " KVYARD_VERSION " does not know this call; upgrade the worker");
	}
}

static bool start_metrics(struct worker *worker, const struct settings *settings,
                          const struct join *join, struct error *error)
{
	worker->metrics = (struct worker_metrics){settings, worker->bus, worker->blocks,
	                                          worker->downloader, .replicas = worker->replicas};
	worker_metrics_start(&worker->metrics);
	return !settings->metrics_listen ||
	       (worker->exporter = exporter_create(worker->loop, &worker->metrics, join, error)) !=
	               NULL;
}

static bool start(struct worker *worker, const struct settings *settings, const struct join *join,
                  struct error *error)
{
	const struct bus_handlers handlers = {on_heard, on_called, worker};
	const struct block_hooks hooks = worker_directory_hooks(&worker->directory);

	worker->blocks = block_service_create(worker->loop, settings, &hooks, error);
	if (!worker->blocks)
		return false;
	if (settings->resp_listen &&
	    !(worker->resp = resp_service_create(worker->loop, worker->blocks, settings, error)))
		return false;
	worker->bus = bus_connect(worker->loop, &join->login, MEMBER_WORKER, join->name, &handlers,
	                          error);
	if (!worker->bus)
		return false;
	worker->boot = random_u64();
	worker_directory_start(&worker->directory, worker->loop, worker->bus, worker->blocks,
	                       worker->boot);
	worker->downloader =
		downloader_create(worker->loop, worker->bus, worker->blocks, settings, error);
	if (!worker->downloader)
		return false;
	const struct replica_host host = {
		.loop = worker->loop,
		.bus = worker->bus,
		.blocks = worker->blocks,
		.downloader = worker->downloader,
		.settings = settings,
		.node = join->name,
		.changed = send_heartbeat,
		.directory = &worker->directory,
		.samples = &worker->metrics.samples,
		.context = worker,
	};
	worker->replicas = replicas_create(&host, error);
	return worker->replicas && start_metrics(worker, settings, join, error);
}

/* Frontends send it nothing new, and peers can pull its blocks to the end. */
static void drain(struct worker *worker, kvy_duration timeout)
{
	worker->draining = true;
	send_heartbeat(worker);
	loop_drain(worker->loop, count_requests, worker, timeout);
}

bool worker_run(struct settings *settings, const struct join *join, struct error *error)
{
	int lock = directory_lock(settings->dir, error);

	if (lock < 0)
		return false;
	struct worker worker = {.loop = loop_create(),
	                        .ready_path = xformat("%s/ready", settings->dir)};
	show_readiness(&worker, false);
	worker.heartbeat_timer = timer_new(worker.loop, send_heartbeat, &worker);
	worker.public_key = key_public(join->identity.key);
	worker.tls = settings->tls = tls_create(&join->identity, error);
	bool started = (worker.tls || fail_within(error, "%s", settings->join)) &&
	               start(&worker, settings, join, error);
	if (started) {
		loop_stop_on_signals(worker.loop);
		log_info("serving blocks at %s", block_service_data_url(worker.blocks));
		send_heartbeat(&worker);
		loop_run(worker.loop);
		show_readiness(&worker, false);
		if (loop_was_signalled(worker.loop))
			drain(&worker, settings->drain_timeout);
		started = bus_check(worker.bus, error);
		worker.leaving = true;
		send_heartbeat(&worker);
	}
	exporter_destroy(worker.exporter);
	bus_stop(worker.bus);
	replicas_destroy(worker.replicas);
	downloader_destroy(worker.downloader);
	worker_directory_stop(&worker.directory);
	block_service_destroy(worker.blocks);
	worker_metrics_finish(&worker.metrics);
	bus_destroy(worker.bus);
	timer_free(worker.heartbeat_timer);
	loop_destroy(worker.loop);
	tls_destroy(worker.tls);
	free(worker.public_key.data);
	free(worker.ready_path);
	close(lock);
	return started;
}

#include "worker/worker.h"
#include "base/digest.h"
#include "base/log.h"
#include "base/message.h"
#include "base/units.h"
#include "store/listing.h"
#include "worker/checkpoints/downloader.h"
#include "worker/copies/copy_order.h"
#include "worker/copies/handover.h"
#include "worker/copies/second_copy.h"
#include "worker/directory/tunnel.h"
#include "worker/engines/replicas.h"
#include "worker/metrics.h"
#include "worker/resp/service.h"
#include "worker/warm/holdings.h"
#include "worker/warm/watches.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#define HEARTBEAT_PERIOD SECOND
#define STARTING_HEARTBEAT_PERIOD (200 * MILLISECOND)
/* The least time from one heartbeat to the next, however many replicas have news. */
#define CHANGE_SPACING (5 * MILLISECOND)
#define SPACING_A_REPLICA (MILLISECOND / 4) /* since each makes every heartbeat longer */
#define LOAD_SPACING (250 * MILLISECOND)
/* How long a worker that is cut off goes on honouring the keys it knows. */
#define TENANTS_TRUST (15 * MINUTE)
#define ADMISSION_TIMEOUT (15 * SECOND)
#define MAX_SKEW_SECONDS 300

struct worker {
	struct worker_host host;
	const char *name;
	uint64_t boot;
	int64_t started; /* Unix time in milliseconds */
	struct loop *loop;
	struct bus *bus;
	struct block_service *blocks;
	struct resp_service *resp; /* optional */
	struct worker_directory directory;
	struct copy_host copy_host;
	struct copy_orders *copy_orders;
	struct handover *handover;
	struct second_copy *second_copy; /* optional */
	struct warm_holdings *warm;
	struct downloader *downloader;
	struct replicas *replicas;
	struct worker_metrics metrics;

	struct timer *heartbeat_timer;
	kvy_time heartbeat_sent, heartbeat_due;
	bool draining, leaving;
	bool is_duplicate;

	struct node_tenants tenants;
	uint64_t announced_revision; /* the highest of any beacon */
	kvy_time doubted_since;      /* 0 while beacons confirm the table */
	bool warned_of_clock, warned_of_admission;
};

size_t worker_count_requests(const struct worker *worker)
{
	return bus_count_calls(worker->bus, KVY__METHOD__METHOD_INFER);
}

/* Brings the next heartbeat forward to `spacing` after the last. */
static void schedule_heartbeat(struct worker *worker, kvy_duration spacing)
{
	kvy_time due = worker->heartbeat_sent + spacing;

	if (worker->leaving || due >= worker->heartbeat_due)
		return;
	worker->heartbeat_due = due;
	timer_once(worker->heartbeat_timer, MAX(due - clock_now(), 0));
}

static void on_replica_changed(void *context)
{
	struct worker *worker = context;
	kvy_duration replicas = (kvy_duration)replicas_count(worker->replicas);

	schedule_heartbeat(worker, CHANGE_SPACING + replicas * SPACING_A_REPLICA);
}

static void on_load_changed(void *worker)
{
	schedule_heartbeat(worker, LOAD_SPACING);
}

static void report_identity(const struct worker *worker, Kvy__Heartbeat *heartbeat)
{
	heartbeat->boot = worker->boot;
	heartbeat->started = worker->started;
	heartbeat->pid = worker->host.pid;
	heartbeat->instance = worker->host.instance;
	heartbeat->public_key = worker->host.public_key;
	heartbeat->version = KVYARD_VERSION;
	heartbeat->takes_tenant_changes = true;
}

static void report_blocks(struct worker *worker, Kvy__Heartbeat *heartbeat)
{
	struct store *store = block_service_store(worker->blocks);
	struct store_usage usage = store_usage(store);

	heartbeat->warm = warm_holdings_check(worker->warm); /* first, as it may announce hashes */
	heartbeat->local_url = (char *)block_service_local_url(worker->blocks);
	heartbeat->data_url = (char *)block_service_data_url(worker->blocks);
	heartbeat->last_events = block_events_last_number(worker->directory.events);
	heartbeat->tenants_revision = store_tenants_settled(store);
	heartbeat->blocks = usage.blocks;
	heartbeat->ram_bytes = usage.ram_bytes;
	heartbeat->disk_bytes = usage.disk_bytes;
	heartbeat->pins = usage.pins;
	copy_orders_report(worker->copy_orders, heartbeat);
	resp_service_report(worker->resp, heartbeat);
	block_service_report(worker->blocks, heartbeat);
	worker_metrics_report(&worker->metrics, heartbeat);
}

static void send_heartbeat(void *context)
{
	struct worker *worker = context;
	Kvy__Heartbeat heartbeat = KVY__HEARTBEAT__INIT;
	struct replica_list replicas;

	/* Frontends would take it for news of the worker that keeps the name. */
	if (worker->is_duplicate)
		return;
	bool starting = replicas_report(worker->replicas, &heartbeat, &replicas);
	report_identity(worker, &heartbeat);
	report_blocks(worker, &heartbeat);
	heartbeat.stock = downloader_report(worker->downloader);
	heartbeat.requests = (uint32_t)worker_count_requests(worker);
	heartbeat.draining = worker->draining;
	heartbeat.leaving = worker->leaving;
	bus_broadcast(worker->bus, TOPIC_HEARTBEAT, &heartbeat);

	starting |= heartbeat.tenants_revision < worker->tenants.revision;
	worker->heartbeat_sent = clock_now();
	worker->heartbeat_due = INT64_MAX;
	schedule_heartbeat(worker, starting ? STARTING_HEARTBEAT_PERIOD : HEARTBEAT_PERIOD);
}

static void warn_of_faults(struct worker *worker, const Kvy__Beacon *beacon)
{
	double skew = (double)clock_unix_ms() / 1000 - (double)beacon->time;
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
	if (worker->tenants.received && revision == worker->announced_revision &&
	    revision <= worker->tenants.revision)
		trust_tenants(worker);
	else if (!worker->doubted_since)
		worker->doubted_since = clock_now();
}

static void check_duplicate(struct worker *worker, const Kvy__Duplicate *duplicate)
{
	if (!duplicate || duplicate->boot != worker->boot ||
	    strcasecmp(duplicate->node, worker->name) != 0)
		return;
	worker->is_duplicate = true;
	loop_stop(worker->loop);
}

static void on_heard(void *context, UNUSED enum topic topic, const char *sender, const void *data,
                     size_t size)
{
	struct worker *worker = context;
	Kvy__Beacon *beacon = message_unpack(&kvy__beacon__descriptor, data, size);

	if (!beacon)
		return;
	check_duplicate(worker, beacon->duplicate);
	check_tenants(worker, beacon->tenants_revision);
	warn_of_faults(worker, beacon);
	if (beacon->leaving)
		directory_client_forget(worker->directory.client, sender);
	else
		directory_client_hear(worker->directory.client, sender);
	if (beacon->starting)
		send_heartbeat(worker);
	message_free(beacon);
}

static void use_tenants(struct worker *worker)
{
	Kvy__TenantTable table = node_tenants_table(&worker->tenants);

	worker_metrics_forget_tenants(&worker->metrics);
	block_service_set_tenants(worker->blocks, &table);
	trust_tenants(worker);
	free(table.tenants);
}

static void take_tenants(struct worker *worker, struct stream *stream, const void *data,
                         size_t size)
{
	Kvy__TenantTable *table = message_unpack(&kvy__tenant_table__descriptor, data, size);
	const struct worker_host *host = &worker->host;
	bool first = !worker->tenants.received;

	if (!table) {
		stream_end(stream, "the table of tenants is malformed");
		return;
	}
	if (*table->certificate && host->renew)
		host->renew(host->context, table->certificate);
	/* Even of a stale table: a frontend of 0.1.0 may have sent that revision without them. */
	if (replicas_take_labels(worker->replicas, table))
		schedule_heartbeat(worker, CHANGE_SPACING);
	enum tenant_update update = node_tenants_apply(&worker->tenants, table);
	message_free(table);
	if (update == TENANTS_APPLIED) {
		use_tenants(worker);
		if (first && host->admitted)
			host->admitted(host->context);
		/* The first beacon may be a second away. */
		directory_client_hear(worker->directory.client, stream_peer(stream));
		send_heartbeat(worker);
	}
	stream_end(stream, update == TENANTS_GAP
	                           ? "it lacks the table of tenants that these changes apply to"
	                           : NULL);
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

static void take_warm_table(struct worker *worker, struct stream *stream, const void *data,
                            size_t size)
{
	bool taken = warm_holdings_take_table(worker->warm, data, size);

	send_heartbeat(worker);
	stream_end(stream, taken ? NULL : "the table of warm prefixes is malformed");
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
	case KVY__METHOD__METHOD_COPY:
		copy_orders_serve(worker->copy_orders, stream, data, size);
		break;
	case KVY__METHOD__METHOD_HANDOVER:
		handover_serve(worker->handover, stream, data, size);
		break;
	case KVY__METHOD__METHOD_WARM:
		take_warm_table(worker, stream, data, size);
		break;
	case KVY__METHOD__METHOD_WATCH:
		block_watch_accept(&worker->directory, worker->loop, stream, data, size);
		break;
	case KVY__METHOD__METHOD_CHAINS:
		warm_holdings_send_chains(worker->warm, stream, data, size);
		break;
	case KVY__METHOD__METHOD_RELAY:
		tunnel_accept(worker->loop, stream, worker->blocks, data, size);
		break;
	default:
		stream_end(stream,
		           "kvyard " KVYARD_VERSION " does not know this call; upgrade the worker");
	}
}

static bool start_replicas(struct worker *worker, const struct settings *settings,
                           struct error *error)
{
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
		.node = worker->name,
		.directory = &worker->directory,
		.samples = &worker->metrics.samples,
		.tenants = &worker->tenants,
		.changed = on_replica_changed,
		.load_changed = on_load_changed,
		.context = worker,
	};
	worker->replicas = replicas_create(&host, error);
	return worker->replicas != NULL;
}

static void start_copies(struct worker *worker, const struct settings *settings)
{
	worker->copy_host = (struct copy_host){
		.loop = worker->loop,
		.bus = worker->bus,
		.settings = settings,
		.store = block_service_store(worker->blocks),
		.directory = &worker->directory,
		.tenants = &worker->tenants,
		.samples = &worker->metrics.samples,
	};
	worker->copy_orders = copy_orders_create(&worker->copy_host);
	worker->metrics.copy_orders = worker->copy_orders;
	worker->handover = handover_create(&worker->copy_host);
	worker->second_copy = second_copy_create(&worker->copy_host);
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
	bus_set_boot(worker->bus, worker->boot);
	/* Not earlier: one that has waited long for NATS must not displace one that serves. */
	worker->started = clock_unix_ms();
	worker_directory_start(&worker->directory, worker->loop, worker->bus, worker->blocks,
	                       worker->boot);
	worker->warm = warm_holdings_create(&worker->directory, &worker->tenants);
	if (!start_replicas(worker, settings, error))
		return false;
	worker->metrics = (struct worker_metrics){settings,         worker->bus,
	                                          worker->blocks,   worker->downloader,
	                                          worker->replicas, .tenants = &worker->tenants};
	worker->metrics.warm = worker->warm;
	worker_metrics_start(&worker->metrics);
	start_copies(worker, settings);
	return true;
}

struct worker *worker_create(struct loop *loop, const struct settings *settings,
                             const struct join *join, const struct worker_host *host,
                             struct error *error)
{
	struct worker *worker = xmalloc(sizeof(*worker));

	*worker = (struct worker){.host = *host,
	                          .name = join->name,
	                          .boot = random_u64(),
	                          .loop = loop,
	                          .heartbeat_timer = timer_new(loop, send_heartbeat, worker)};
	if (!start(worker, settings, join, error)) {
		worker_destroy(worker);
		return NULL;
	}
	log_info("serving blocks at %s", block_service_data_url(worker->blocks));
	send_heartbeat(worker);
	return worker;
}

bool worker_check(struct worker *worker, struct error *error)
{
	if (worker->is_duplicate)
		return fail(error,
		            "another worker already runs as node %s, from a copy of this join "
		            "file; give each host its own, from `kvyard node add`",
		            worker->name);
	return bus_check(worker->bus, error);
}

struct worker_metrics *worker_metrics(struct worker *worker)
{
	return &worker->metrics;
}

void worker_drain(struct worker *worker, kvy_time deadline)
{
	worker->draining = true;
	send_heartbeat(worker);
	copy_orders_close(worker->copy_orders);
	second_copy_destroy(worker->second_copy);
	worker->second_copy = NULL;
	store_hurry_writes(worker->copy_host.store);
	if (!worker->copy_host.settings->no_handover)
		handover_begin(worker->handover, deadline);
}

bool worker_is_drained(const struct worker *worker)
{
	return worker_count_requests(worker) == 0 && !handover_is_under_way(worker->handover);
}

static void stop_offers(struct worker *worker)
{
	second_copy_destroy(worker->second_copy);
	handover_destroy(worker->handover);
	worker->second_copy = NULL;
	worker->handover = NULL;
}

void worker_leave(struct worker *worker)
{
	worker->leaving = true;
	send_heartbeat(worker);
	timer_stop(worker->heartbeat_timer);
	directory_client_forget_all(worker->directory.client);
	bus_stop(worker->bus);
	stop_offers(worker);
	replicas_stop(worker->replicas);
}

void worker_close_store(struct worker *worker)
{
	block_service_close(worker->blocks);
}

uint64_t worker_unwritten_bytes(const struct worker *worker)
{
	return store_unwritten_bytes(worker->copy_host.store);
}

size_t worker_count_replicas(const struct worker *worker)
{
	return replicas_count(worker->replicas);
}

void worker_destroy(struct worker *worker)
{
	if (!worker)
		return;
	/* Also after worker_leave(), since the loop has run on and may have opened streams. */
	bus_stop(worker->bus);
	replicas_destroy(worker->replicas);
	downloader_destroy(worker->downloader);
	stop_offers(worker);
	copy_orders_destroy(worker->copy_orders);
	warm_holdings_destroy(worker->warm);
	worker_directory_stop(&worker->directory);
	block_service_destroy(worker->blocks);
	worker_metrics_finish(&worker->metrics);
	bus_destroy(worker->bus);
	node_tenants_finish(&worker->tenants);
	timer_free(worker->heartbeat_timer);
	free(worker);
}

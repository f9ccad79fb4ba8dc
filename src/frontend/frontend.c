#include "frontend/frontend.h"
#include "base/endpoint.h"
#include "base/file.h"
#include "base/log.h"
#include "frontend/api/admission.h"
#include "frontend/control/certifier.h"
#include "frontend/control/config_push.h"
#include "frontend/control/directory_sync.h"
#include "frontend/control/job_run.h"
#include "frontend/control/relay.h"
#include "frontend/control/revocations.h"
#include "frontend/control/sources.h"
#include "frontend/observe/monitor.h"
#include "frontend/policy/scale.h"
#include "frontend/routes.h"
#include "frontend/run.h"
#include "frontend/state/directory.h"
#include "frontend/state/nodes.h"
#include "loop/drain.h"
#include "loop/pool.h"

#include <inttypes.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#define RECONCILE_PERIOD (200 * MILLISECOND)
#define RECONCILE_REST                                                                             \
	9 /* times as long as a reconcile took, so that they get a tenth of the loop */
#define POLL_SLICE (20 * MILLISECOND)
#define BEACON_PERIOD SECOND
#define PARSER_THREADS 2
#define FS_THREADS 2
#define MAX_LOOKS 1024

void frontend_changed(struct frontend *frontend)
{
	if (!frontend->reconcile_due)
		timer_once(frontend->reconcile, MAX(frontend->rested - clock_now(), 0));
	frontend->reconcile_due = true;
}

void frontend_wait(struct frontend *frontend, struct waiter *waiter)
{
	if (!waiter->prev)
		DL_APPEND(frontend->waiters, waiter);
}

void frontend_unwait(struct frontend *frontend, struct waiter *waiter)
{
	if (waiter->prev)
		DL_DELETE(frontend->waiters, waiter);
	waiter->prev = NULL;
}

/* In rotation, so that those whom one slice does not reach come first in the next. */
static void poll_waiters(struct frontend *frontend)
{
	kvy_time end = clock_now() + POLL_SLICE;
	struct waiter *waiter;
	size_t count;

	DL_COUNT(frontend->waiters, waiter, count);
	while (count-- > 0 && (waiter = frontend->waiters) && waiter->prev) {
		frontend_unwait(frontend, waiter);
		frontend_wait(frontend, waiter);
		waiter->poll(waiter->context);
		if (clock_now() > end)
			return;
	}
}

static void reconcile(void *context)
{
	struct frontend *frontend = context;
	kvy_time start = clock_now();

	frontend->reconcile_due = false;
	timer_once(frontend->reconcile, RECONCILE_PERIOD);
	fleet_reconcile(frontend);
	admission_reconcile(frontend);
	revocations_reconcile(frontend);
	tenants_push(frontend);
	jobs_reconcile(frontend);
	scaling_reconcile(frontend);
	sources_reconcile(frontend->sources);
	poll_waiters(frontend);
	kvy_time end = clock_now();
	frontend->rested = end + MIN((end - start) * RECONCILE_REST, RECONCILE_PERIOD);
	if (frontend->reconcile_due)
		timer_once(frontend->reconcile, frontend->rested - end);
}

static void send_beacon(struct frontend *frontend, bool starting)
{
	Kvy__Beacon beacon = KVY__BEACON__INIT;

	beacon.tenants_revision = tenants_revision(frontend);
	beacon.time = time(NULL);
	beacon.version = KVYARD_VERSION;
	beacon.starting = starting;
	bus_broadcast(frontend->bus, TOPIC_BEACON, &beacon);
}

static void on_beacon_due(void *frontend)
{
	send_beacon(frontend, false);
}

static void on_record(void *context, const struct record *record, UNUSED const void *earlier)
{
	struct frontend *frontend = context;
	enum record_kind kind = record->kind;

	frontend->keys_stale |= kind == RECORD_TENANT;
	frontend->keys_changed |= kind == RECORD_TENANT || kind == RECORD_ADMIN;
	if (kind == RECORD_TENANT || kind == RECORD_MODEL)
		monitor_forget_removed(frontend);
	if (kind == RECORD_NODE) {
		frontend->revocations->stale = true;
		fleet_follow_records(frontend);
	}
	frontend_changed(frontend);
}

static void on_heard(void *context, enum topic topic, const char *sender, const void *data,
                     size_t size)
{
	struct frontend *frontend = context;

	if (topic == TOPIC_BEACON)
		fleet_hear_beacon(frontend, sender);
	else if (topic == TOPIC_HEARTBEAT)
		fleet_hear_heartbeat(frontend, sender, data, size);
	else if (topic == TOPIC_BOUNCE)
		fleet_hear_bounce(frontend, sender);
	else if (topic == TOPIC_BLOCKS)
		directory_sync_hear(frontend, sender, data, size);
}

static void on_called(void *context, struct stream *stream, unsigned method, const void *data,
                      size_t size)
{
	struct frontend *frontend = context;

	if (!fleet_is_admitted(fleet_node(frontend, stream_peer(stream))))
		stream_end(stream, "the frontend does not know this node");
	else if (method == KVY__METHOD__METHOD_MANIFEST || method == KVY__METHOD__METHOD_CHUNK ||
	         method == KVY__METHOD__METHOD_REFER)
		sources_serve(frontend->sources, stream, method, data, size);
	else if (method == KVY__METHOD__METHOD_LOCATE)
		directory_sync_locate(frontend, stream, data, size);
	else if (method == KVY__METHOD__METHOD_RELAY)
		relay_serve(frontend, stream, data, size);
	else
		stream_end(stream, "kvyard " KVYARD_VERSION
		                   " does not know this call; upgrade the frontend");
}

static size_t count_requests(void *frontend)
{
	return admission_count(frontend);
}

static bool serve(struct frontend *frontend, struct error *error)
{
	const struct settings *settings = frontend->settings;
	struct endpoint api;

	if (!endpoint_open(&api, settings, settings->listen, NULL, error))
		return fail_within(error, "--listen (KVYARD_LISTEN)");
	bool secure = api.tls || settings->tls_cert;
	log_info("serving the API at %s://%s", secure ? "https" : "http", endpoint_place(&api));
	free(api.address);
	struct http_server *server = api_start(frontend, api.fd, secure, error);
	if (!server)
		return false;
	struct timer *beacon = timer_new(frontend->loop, on_beacon_due, frontend);
	timer_every(beacon, BEACON_PERIOD);
	send_beacon(frontend, true);
	frontend->listening_since = frontend->echoed = clock_now();
	frontend_changed(frontend);
	loop_stop_on_signals(frontend->loop);
	loop_run(frontend->loop);
	frontend->leaving = true;
	if (loop_was_signalled(frontend->loop))
		loop_drain(frontend->loop, count_requests, frontend, settings->drain_timeout);
	timer_free(beacon);
	http_server_destroy(server);
	return bus_check(frontend->bus, error);
}

bool frontend_run(struct settings *settings, const struct join *join, struct error *error)
{
	int lock = directory_lock(settings->dir, error);

	if (lock < 0)
		return false;
	struct frontend frontend = {
		.settings = settings,
		.join = join,
		.admin_key = digest_of(join->admin_key, strlen(join->admin_key)),
		.keys_stale = true,
		.loop = loop_create(),
		.directory = directory_new(),
		.monitor = monitor_create(),
	};
	const struct bus_handlers handlers = {on_heard, on_called, &frontend};
	snprintf(frontend.name, sizeof(frontend.name), "f%016" PRIx64, random_u64());
	frontend.reconcile = timer_new(frontend.loop, reconcile, &frontend);
	frontend.parsers = pool_create(frontend.loop, PARSER_THREADS, HTTP_MAX_CONNECTIONS);
	frontend.fs_pool = pool_create(frontend.loop, FS_THREADS, MAX_LOOKS);
	frontend.sources = sources_create(&frontend);
	frontend.revocations = revocations_create(&frontend);
	struct certifier *certifier = certifier_create(frontend.loop, settings, join, error);
	if (certifier)
		frontend.bus = bus_connect(frontend.loop, &join->login, MEMBER_FRONTEND,
		                           frontend.name, &handlers, error);
	if (frontend.bus)
		frontend.mirror = mirror_open(frontend.bus, on_record, &frontend, error);
	if (frontend.mirror &&
	    mirror_keep_high_water(frontend.mirror, settings->dir, join->identity.authority, error))
		frontend.records = mirror_records(frontend.mirror);
	bool served = frontend.records && sources_listen(frontend.sources, error) &&
	              serve(&frontend, error);

	bus_stop(frontend.bus);
	pool_destroy(frontend.parsers);
	pool_destroy(frontend.fs_pool);
	sources_destroy(frontend.sources);
	mirror_close(frontend.mirror);
	jobs_finish(&frontend);
	admission_finish(&frontend);
	monitor_destroy(&frontend);
	fleet_finish(&frontend);
	directory_free(frontend.directory);
	revocations_destroy(frontend.revocations);
	bus_destroy(frontend.bus);
	certifier_destroy(certifier);
	timer_free(frontend.reconcile);
	loop_destroy(frontend.loop);
	close(lock);
	return served;
}

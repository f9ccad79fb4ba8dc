#include "frontend/frontend.h"
#include "base/file.h"
#include "base/log.h"
#include "base/net.h"
#include "frontend/api.h"
#include "frontend/block_feed.h"
#include "frontend/directory.h"
#include "frontend/fleet.h"
#include "frontend/jobs.h"
#include "frontend/run.h"
#include "frontend/scaling.h"
#include "frontend/sources.h"
#include "frontend/tenants.h"
#include "loop/pool.h"

#include <inttypes.h>
#include <unistd.h>
#include <utlist.h>

#define REVIEW_PERIOD (200 * MILLISECOND)
#define BEACON_PERIOD SECOND
#define PARSER_THREADS 2
#define LOOKOUT_THREADS 2
#define MAX_LOOKS 1024

void frontend_changed(struct frontend *frontend)
{
	if (!frontend->review_due)
		timer_once(frontend->review, 0);
	frontend->review_due = true;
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

static void review(void *context)
{
	struct frontend *frontend = context;
	struct waiter *waiter, *next;

	frontend->review_due = false;
	timer_once(frontend->review, REVIEW_PERIOD);
	fleet_review(frontend);
	tenants_push(frontend);
	jobs_review(frontend);
	scaling_review(frontend);
	sources_review(frontend->sources);
	DL_FOREACH_SAFE (frontend->waiters, waiter, next)
		waiter->poll(waiter->context);
}

static void send_beacon(struct frontend *frontend, bool starting)
{
	Kvy__Beacon beacon = KVY__BEACON__INIT;

	beacon.tenants_revision = records_revision(frontend->records, RECORD_TENANT);
	beacon.starting = starting;
	bus_broadcast(frontend->bus, TOPIC_BEACON, &beacon);
}

static void on_beacon_due(void *frontend)
{
	send_beacon(frontend, false);
}

static void on_record(void *context, enum record_kind kind)
{
	struct frontend *frontend = context;

	frontend->keys_stale |= kind == RECORD_TENANT;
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
		block_feed_hear(frontend, sender, data, size);
}

static void on_called(void *context, struct stream *stream, unsigned method, const void *data,
                      size_t size)
{
	struct frontend *frontend = context;

	if (method == KVY__METHOD__METHOD_MANIFEST || method == KVY__METHOD__METHOD_CHUNK ||
	    method == KVY__METHOD__METHOD_REFER)
		sources_serve(frontend->sources, stream, method, data, size);
	else if (method == KVY__METHOD__METHOD_LOCATE)
		block_feed_locate(frontend, stream, data, size);
	else
		stream_end(stream, "kvyard " KVYARD_VERSION
		                   " does not know this call; upgrade the frontend");
}

static bool serve(struct frontend *frontend, struct error *error)
{
	const char *listen = frontend->settings->listen;
	int listener = net_listen_loopback(listen ? listen : "127.0.0.1:0", error);

	if (listener < 0)
		return fail_within(error, "--listen (KVYARD_LISTEN)");
	char *address = net_bound_address(listener);
	log_info("serving the API at http://%s", address);
	free(address);
	struct http_server *server = api_start(frontend, listener, error);
	if (!server)
		return false;
	struct timer *beacon = timer_new(frontend->loop, on_beacon_due, frontend);
	timer_every(beacon, BEACON_PERIOD);
	send_beacon(frontend, true);
	frontend->listening_since = frontend->echoed = clock_now();
	frontend_changed(frontend);
	loop_stop_on_signals(frontend->loop);
	loop_run(frontend->loop);
	timer_free(beacon);
	http_server_destroy(server);
	return true;
}

bool frontend_run(const struct settings *settings, const struct bus_login *login,
                  struct error *error)
{
	int lock = directory_lock(settings->dir, error);

	if (lock < 0)
		return false;
	struct frontend frontend = {
		.settings = settings,
		.admin_key = digest_of(settings->admin_key, strlen(settings->admin_key)),
		.keys_stale = true,
		.loop = loop_create(),
		.directory = directory_new(),
	};
	const struct bus_handlers handlers = {on_heard, on_called, &frontend};
	snprintf(frontend.name, sizeof(frontend.name), "f%016" PRIx64, random_u64());
	frontend.review = timer_new(frontend.loop, review, &frontend);
	frontend.parsers = pool_create(frontend.loop, PARSER_THREADS, HTTP_MAX_CONNECTIONS);
	frontend.lookouts = pool_create(frontend.loop, LOOKOUT_THREADS, MAX_LOOKS);
	frontend.sources = sources_create(&frontend);
	frontend.bus =
		bus_connect(frontend.loop, login, MEMBER_FRONTEND, frontend.name, &handlers, error);
	if (frontend.bus)
		frontend.records = records_open(frontend.bus, on_record, &frontend, error);
	bool served = frontend.records && sources_listen(frontend.sources, error) &&
	              serve(&frontend, error);

	bus_stop(frontend.bus);
	pool_destroy(frontend.parsers);
	pool_destroy(frontend.lookouts);
	sources_destroy(frontend.sources);
	records_close(frontend.records);
	jobs_finish(&frontend);
	tenants_finish(&frontend);
	fleet_finish(&frontend);
	directory_free(frontend.directory);
	bus_destroy(frontend.bus);
	timer_free(frontend.review);
	loop_destroy(frontend.loop);
	close(lock);
	return served;
}

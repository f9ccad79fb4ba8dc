#include "frontend/control/reconcile.h"
#include "base/log.h"
#include "base/message.h"
#include "frontend/control/config_push.h"
#include "frontend/control/directory_sync.h"
#include "frontend/control/download_run.h"
#include "frontend/control/job_run.h"
#include "frontend/control/offers.h"
#include "frontend/control/rate_sync.h"
#include "frontend/control/relay.h"
#include "frontend/control/request_queue.h"
#include "frontend/control/revocations.h"
#include "frontend/control/sources.h"
#include "frontend/control/usage_store.h"
#include "frontend/control/warm_push.h"
#include "frontend/control/warm_run.h"
#include "frontend/control/worker_scrape.h"
#include "frontend/policy/scale.h"
#include "loop/pool.h"

#include <inttypes.h>
#include <sys/param.h>
#include <utlist.h>

#define PASS_PERIOD (200 * MILLISECOND)
/* Times as long as a pass took, so that passes get a tenth of the loop. */
#define PASS_REST 9
#define POLL_SLICE (20 * MILLISECOND)
#define BEACON_PERIOD SECOND
#define FS_THREADS 2
#define MAX_FS_CALLS 1024

static Kvy__Beacon beacon_of(const struct control *control)
{
	Kvy__Beacon beacon = KVY__BEACON__INIT;

	beacon.tenants_revision = cluster_tenants_revision(&control->cluster);
	beacon.time = clock_unix_ms() / 1000;
	beacon.version = KVYARD_VERSION;
	beacon.knows_roles = true;
	if (control->cluster.trouble)
		beacon.trouble = control->cluster.trouble;
	return beacon;
}

static void send_beacon(void *context)
{
	struct control *control = context;
	Kvy__Beacon beacon = beacon_of(control);

	bus_broadcast(control->bus, TOPIC_BEACON, &beacon);
}

static void refuse_duplicate(struct control *control, const struct node_event *event)
{
	Kvy__Beacon beacon = beacon_of(control);
	Kvy__Duplicate duplicate = KVY__DUPLICATE__INIT;

	log_warn("two workers run as node %s, and the later one is told to exit; give each host a "
	         "join file of its own with `kvyard node add`",
	         event->node->name);
	duplicate.node = event->node->name;
	duplicate.boot = event->boot;
	beacon.duplicate = &duplicate;
	bus_broadcast(control->bus, TOPIC_BEACON, &beacon);
}

static void act_on_events(struct control *control)
{
	struct cluster *cluster = &control->cluster;

	for (size_t i = 0; i < cluster->event_count; i++) {
		const struct node_event event = cluster->events[i];
		const struct node *node = event.node;

		switch (event.kind) {
		case NODE_CAME_ONLINE:
			log_info("node %s is online, with kvyard %.20s", node->name,
			         node->heartbeat->version);
			break;
		case NODE_WENT_OFFLINE:
			log_info("node %s is offline: %s", node->name, event.why);
			directory_sync_forget(control, node);
			break;
		case NODE_GONE:
			bus_drop_peer(control->bus, node->name, event.why);
			break;
		case NODE_DUPLICATED:
			refuse_duplicate(control, &event);
			break;
		}
	}
	if (cluster->event_count > 0)
		control_changed(control);
	cluster->event_count = 0;
}

/* In rotation, so that those whom one slice does not reach come first in the next. */
static void poll_waiters(struct control *control)
{
	kvy_time end = clock_now() + POLL_SLICE;
	struct waiter *waiter;
	size_t count;

	DL_COUNT(control->waiters, waiter, count);
	while (count-- > 0 && (waiter = control->waiters) && waiter->prev) {
		control_unwait(control, waiter);
		control_wait(control, waiter);
		waiter->poll(waiter->context);
		if (clock_now() > end)
			return;
	}
}

static void run_pass(void *context)
{
	struct control *control = context;
	const struct nats_status nats = {bus_is_connected(control->bus),
	                                 bus_disconnected_for(control->bus),
	                                 mirror_trouble(control->mirror)};
	struct actions actions = {0};
	kvy_time start = clock_now();

	cluster_tick(&control->cluster, &nats, start);
	act_on_events(control);
	control->pass_due = false;
	timer_once(control->pass_timer, PASS_PERIOD);
	revocations_reconcile(control->revocations);
	config_push_reconcile(control);
	warm_push_reconcile(control);
	warm_runs_reconcile(control->warm_runs);
	download_runs_reconcile(control->download_runs);
	job_runs_reconcile(control);
	scale_plan(&control->cluster, start, &actions);
	control_apply(control, &actions);
	sources_reconcile(control->sources);
	control->after_pass(control->after_pass_context);
	request_queues_reconcile(control->request_queues);
	poll_waiters(control);
	kvy_time end = clock_now();
	control->rested = end + MIN((end - start) * PASS_REST, PASS_PERIOD);
	if (control->pass_due)
		timer_once(control->pass_timer, control->rested - end);
}

static void on_record(void *context, const struct record *record, UNUSED const void *earlier)
{
	struct control *control = context;

	cluster_hear_record(&control->cluster, record);
	act_on_events(control);
	control_changed(control);
}

static void hear_heartbeat(struct control *control, const char *sender, const void *data,
                           size_t size)
{
	Kvy__Heartbeat *heartbeat = message_unpack(&kvy__heartbeat__descriptor, data, size);

	if (!heartbeat)
		return;
	/* Also from a stranger: its record may be among those that were lost. */
	mirror_witness(control->mirror, sender, heartbeat->tenants_revision);
	const struct node *node =
		cluster_hear_heartbeat(&control->cluster, sender, heartbeat, clock_now());
	act_on_events(control);
	if (!node || !node->online)
		return;
	directory_sync_check(control, node);
	if (control->waiters || control->job_runs)
		control_changed(control);
}

static void hear_beacon(struct control *control, const char *sender, const void *data, size_t size)
{
	size_t known = cluster_count_frontends(&control->cluster);
	Kvy__Beacon *beacon = message_unpack(&kvy__beacon__descriptor, data, size);

	if (beacon && !beacon->knows_roles)
		control->cluster.old_frontend_heard = clock_now();
	message_free(beacon);
	cluster_hear_beacon(&control->cluster, sender, clock_now());
	if (cluster_count_frontends(&control->cluster) > known)
		rate_sync_greet(control->rate_sync);
}

static void on_heard(void *context, enum topic topic, const char *sender, const void *data,
                     size_t size)
{
	struct control *control = context;

	if (topic == TOPIC_BEACON) {
		hear_beacon(control, sender, data, size);
	} else if (topic == TOPIC_RATES) {
		rate_sync_hear(control->rate_sync, sender, data, size);
	} else if (topic == TOPIC_HEARTBEAT) {
		hear_heartbeat(control, sender, data, size);
	} else if (topic == TOPIC_BOUNCE) {
		cluster_hear_bounce(&control->cluster, sender);
		act_on_events(control);
	} else if (topic == TOPIC_BLOCKS) {
		directory_sync_hear(control, sender, data, size);
	}
}

static void hear_late_count(struct control *control, const struct node *caller,
                            struct stream *stream, const void *data, size_t size)
{
	Kvy__LateCount *count = message_unpack(&kvy__late_count__descriptor, data, size);

	if (count && control->take_late_count)
		control->take_late_count(control->late_count_context, caller, count);
	message_free(count);
	stream_end(stream, NULL);
}

static void on_called(void *context, struct stream *stream, unsigned method, const void *data,
                      size_t size)
{
	struct control *control = context;
	struct node *caller = cluster_node(&control->cluster, stream_peer(stream));

	if (!node_is_admitted(caller))
		stream_end(stream, "the frontend does not know this node");
	else if (method == KVY__METHOD__METHOD_MANIFEST || method == KVY__METHOD__METHOD_CHUNK ||
	         method == KVY__METHOD__METHOD_REFER)
		sources_serve(control->sources, stream, method, data, size);
	else if (method == KVY__METHOD__METHOD_LOCATE)
		directory_sync_locate(control, caller, stream, data, size);
	else if (method == KVY__METHOD__METHOD_RELAY)
		relay_serve(control, caller, stream, data, size);
	else if (method == KVY__METHOD__METHOD_OFFER)
		offers_serve(control, caller, stream, data, size);
	else if (method == KVY__METHOD__METHOD_LATE_COUNT)
		hear_late_count(control, caller, stream, data, size);
	else
		stream_end(stream, "kvyard " KVYARD_VERSION
		                   " does not know this call; upgrade the frontend");
}

static bool connect_control(struct control *control, struct error *error)
{
	const struct bus_handlers handlers = {on_heard, on_called, control};
	const struct join *join = control->join;
	char name[MEMBER_NAME_SIZE];

	snprintf(name, sizeof(name), "f%016" PRIx64, random_u64());
	control->bus =
		bus_connect(control->loop, &join->login, MEMBER_FRONTEND, name, &handlers, error);
	if (control->bus)
		control->mirror = mirror_open(control->bus, on_record, control, error);
	if (!control->mirror)
		return false;
	cluster_init(&control->cluster, mirror_records(control->mirror), name, clock_now());
	return mirror_keep_high_water(control->mirror, control->settings->dir,
	                              join->identity.authority, error) &&
	       sources_listen(control->sources, error) &&
	       (control->usage_store = usage_store_create(control, error));
}

struct control *control_create(struct loop *loop, const struct settings *settings,
                               const struct join *join, struct error *error)
{
	struct control *control = xcalloc(1, sizeof(*control));

	control->settings = settings;
	control->join = join;
	control->loop = loop;
	control->pass_timer = timer_new(loop, run_pass, control);
	control->beacon_timer = timer_new(loop, send_beacon, control);
	control->fs_pool = pool_create(loop, FS_THREADS, MAX_FS_CALLS);
	control->config_push = config_push_create();
	control->directory_sync = directory_sync_create();
	control->request_queues = request_queues_create(control);
	control->rate_sync = rate_sync_create(control);
	control->revocations = revocations_create(control);
	control->sources = sources_create(control);
	control->download_runs = download_runs_create(control);
	control->warm_push = warm_push_create();
	control->warm_runs = warm_runs_create(control);
	control->worker_scrape = worker_scrape_create();
	if (connect_control(control, error))
		return control;
	control_stop(control);
	control_destroy(control);
	return NULL;
}

void control_start(struct control *control, loop_task *after_pass, void *context)
{
	Kvy__Beacon beacon = beacon_of(control);

	control->after_pass = after_pass;
	control->after_pass_context = context;
	beacon.starting = true;
	bus_broadcast(control->bus, TOPIC_BEACON, &beacon);
	timer_every(control->beacon_timer, BEACON_PERIOD);
	control_changed(control);
}

void control_stop(struct control *control)
{
	timer_stop(control->beacon_timer);
	/* So that a worker which stops with it does not wait for it to take an offer. */
	if (control->after_pass) {
		Kvy__Beacon beacon = beacon_of(control);

		beacon.leaving = true;
		bus_broadcast(control->bus, TOPIC_BEACON, &beacon);
	}
	bus_stop(control->bus);
	download_runs_stop(control->download_runs);
	pool_destroy(control->fs_pool);
	usage_store_destroy(control->usage_store);
	sources_destroy(control->sources);
	revocations_destroy(control->revocations);
}

void control_destroy(struct control *control)
{
	/* The mirror's last writes still reach the cluster, so it goes first. */
	mirror_close(control->mirror);
	download_runs_destroy(control->download_runs);
	job_runs_finish(control);
	request_queues_destroy(control->request_queues);
	rate_sync_destroy(control->rate_sync);
	warm_runs_destroy(control->warm_runs);
	warm_push_destroy(control->warm_push);
	worker_scrape_destroy(control->worker_scrape);
	directory_sync_destroy(control->directory_sync);
	config_push_destroy(control->config_push);
	cluster_finish(&control->cluster);
	bus_destroy(control->bus);
	timer_free(control->beacon_timer);
	timer_free(control->pass_timer);
	free(control);
}

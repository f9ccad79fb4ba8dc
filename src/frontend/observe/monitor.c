#include "frontend/observe/monitor.h"
#include "frontend/control/request_queue.h"
#include "frontend/control/worker_scrape.h"
#include "frontend/observe/request_usage.h"
#include "frontend/state/roles.h"
#include "metrics/exposition.h"

#define BOOKING_PERIOD SECOND

struct scrape {
	struct monitor *monitor;
	struct http_request *request;
	size_t requests_in_flight;
	bool has_workers;
	kvy_time started;
	struct waiter waiter;
};

struct monitor *monitor_create(struct control *control)
{
	struct monitor *monitor = xcalloc(1, sizeof(*monitor));

	monitor->control = control;
	monitor->started = clock_now();
	history_init(&monitor->history, monitor->started);
	samples_add(&monitor->samples, METRIC_request_retries_total, NULL, 0);
	samples_add(&monitor->samples, METRIC_usage_dropped_total, NULL, 0);
	monitor->booking_timer = timer_new(control->loop, request_usages_book, monitor);
	timer_every(monitor->booking_timer, BOOKING_PERIOD);
	control->take_late_count = request_usages_take_late_count;
	control->late_count_context = monitor;
	return monitor;
}

void monitor_destroy(struct monitor *monitor)
{
	monitor->control->take_late_count = NULL;
	timer_free(monitor->booking_timer);
	request_usages_finish(monitor);
	samples_finish(&monitor->samples);
	free(monitor);
}

static bool is_tenant(void *records, const char *name)
{
	return records_value(records, RECORD_TENANT, name, NULL) != NULL;
}

static bool is_model(void *records, const char *name)
{
	return records_value(records, RECORD_MODEL, name, NULL) != NULL;
}

void monitor_reconcile(struct monitor *monitor)
{
	const struct cluster *cluster = &monitor->control->cluster;
	uint64_t names_revision = records_revision(cluster->records, RECORD_TENANT) +
	                          records_revision(cluster->records, RECORD_MODEL);
	struct period *period = history_now(&monitor->history, clock_now());

	audit_reconcile(&monitor->audit);
	period->block_hits += cluster->block_hits - monitor->block_hits;
	period->block_misses += cluster->block_misses - monitor->block_misses;
	monitor->block_hits = cluster->block_hits;
	monitor->block_misses = cluster->block_misses;
	if (names_revision == monitor->names_revision)
		return;
	monitor->names_revision = names_revision;
	samples_retain(&monitor->samples, LABEL_TENANT, is_tenant, (void *)cluster->records);
	samples_retain(&monitor->samples, LABEL_MODEL, is_model, (void *)cluster->records);
}

static void measure_nodes(const struct cluster *cluster, struct samples *samples)
{
	RECORDS_EACH (record, cluster->records, RECORD_NODE) {
		const Kvy__Node *member = record->value;
		const struct node *node = cluster_node(cluster, member->name);

		if (!member->removed)
			samples_set(samples, METRIC_node_state,
			            LABELS(member->name,
			                   node_state(node_is_admitted(node) ? node : NULL)),
			            1);
	}
}

static void measure_models(const struct control *control, struct samples *samples)
{
	const struct cluster *cluster = &control->cluster;

	RECORDS_EACH (record, cluster->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;
		size_t waiting =
			request_queues_count_waiting(control->request_queues, model->spec->name);

		if (waiting)
			samples_set(samples, METRIC_requests_waiting, LABELS(model->spec->name),
			            (double)waiting);
		if (!model->policy->min_replicas)
			continue;
		samples_add(samples, METRIC_model_min_replicas, LABELS(model->spec->name),
		            (double)model_min_replicas(cluster, model));
		samples_add(samples, METRIC_model_ready_replicas, LABELS(model->spec->name), 0);
	}
	NODES_EACH (node, cluster) {
		for (size_t i = 0; node->online && i < node->heartbeat->n_replicas; i++) {
			const Kvy__Replica *replica = node->heartbeat->replicas[i];
			const Kvy__Model *model =
				records_value(cluster->records, RECORD_MODEL, replica->model, NULL);

			if (model && replica->phase == KVY__REPLICA__PHASE__READY &&
			    !node_only_prefills(node, model))
				samples_add(samples, METRIC_model_ready_replicas,
				            LABELS(model->spec->name), 1);
		}
	}
}

static void measure(struct monitor *monitor, size_t requests_in_flight)
{
	const struct cluster *cluster = &monitor->control->cluster;
	struct samples *samples = &monitor->samples;

	monitor_reconcile(monitor);
	samples_renew(samples, bus_is_connected(monitor->control->bus));
	samples_set(samples, METRIC_requests_in_flight, NULL, (double)requests_in_flight);
	samples_set(samples, METRIC_directory_entries, NULL,
	            (double)directory_size(cluster->directory));
	measure_nodes(cluster, samples);
	measure_models(monitor->control, samples);
}

static void expose(const struct scrape *scrape)
{
	const struct control *control = scrape->monitor->control;
	const struct cluster *cluster = &control->cluster;
	struct exhibit *exhibits = xcalloc(HASH_COUNT(cluster->nodes) + 1, sizeof(*exhibits));
	size_t count = 0, size;

	measure(scrape->monitor, scrape->requests_in_flight);
	exhibits[count++].samples = &scrape->monitor->samples;
	NODES_EACH (node, cluster) {
		const struct worker_readings *readings = worker_scrape_readings(control, node);

		if (readings && scrape->has_workers)
			exhibits[count++] = (struct exhibit){&readings->samples, node->name};
	}
	char *text = exposition_write(exhibits, count, &size);
	http_reply(scrape->request, 200, EXPOSITION_TYPE, text, size);
	free(text);
	free(exhibits);
}

static void end_scrape(void *context)
{
	struct scrape *scrape = context;

	control_unwait(scrape->monitor->control, &scrape->waiter);
	free(scrape);
}

static void poll_scrape(void *context)
{
	struct scrape *scrape = context;

	if (scrape->has_workers &&
	    !worker_scrape_poll(scrape->monitor->control, scrape->started, 0))
		return;
	expose(scrape);
	end_scrape(scrape);
}

void monitor_serve_metrics(struct monitor *monitor, struct http_request *request,
                           size_t requests_in_flight)
{
	const char *workers = http_query(request, "workers");

	if (workers && strcasecmp(workers, "false") != 0 && strcasecmp(workers, "true") != 0) {
		http_reply_error(request, 400, "invalid_value", "workers",
		                 "workers is true or false, not '%.40s'", workers);
		return;
	}
	struct scrape *scrape = xmalloc(sizeof(*scrape));
	*scrape = (struct scrape){monitor,
	                          request,
	                          requests_in_flight,
	                          !workers || strcasecmp(workers, "true") == 0,
	                          clock_now(),
	                          .waiter = {.poll = poll_scrape, .context = scrape}};
	http_watch(request, &(struct http_watcher){.gone = end_scrape, .context = scrape});
	control_wait(monitor->control, &scrape->waiter);
	poll_scrape(scrape);
}

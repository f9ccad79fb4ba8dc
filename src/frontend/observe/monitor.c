#include "frontend/observe/monitor.h"
#include "frontend/admin/admin.h"
#include "frontend/api/admission.h"
#include "frontend/control/worker_scrape.h"
#include "frontend/state/directory.h"
#include "metrics/exposition.h"

struct scrape {
	struct frontend *frontend;
	struct http_request *request;
	bool has_workers;
	kvy_time started;
	struct waiter waiter;
};

struct monitor *monitor_create(void)
{
	struct monitor *monitor = xcalloc(1, sizeof(*monitor));

	monitor->started = clock_now();
	history_init(&monitor->history, monitor->started);
	samples_add(&monitor->samples, METRIC_request_retries_total, NULL, 0);
	return monitor;
}

void monitor_destroy(struct frontend *frontend)
{
	worker_scrape_finish(frontend);
	samples_finish(&frontend->monitor->samples);
	free(frontend->monitor);
}

static bool is_tenant(void *records, const char *name)
{
	return records_value(records, RECORD_TENANT, name, NULL) != NULL;
}

static bool is_model(void *records, const char *name)
{
	return records_value(records, RECORD_MODEL, name, NULL) != NULL;
}

void monitor_forget_removed(struct frontend *frontend)
{
	samples_retain(&frontend->monitor->samples, LABEL_TENANT, is_tenant,
	               (void *)frontend->records);
	samples_retain(&frontend->monitor->samples, LABEL_MODEL, is_model,
	               (void *)frontend->records);
}

void monitor_hear(struct frontend *frontend, const Kvy__Heartbeat *before,
                  const Kvy__Heartbeat *heartbeat)
{
	if (!before || before->boot != heartbeat->boot ||
	    before->block_hits > heartbeat->block_hits ||
	    before->block_misses > heartbeat->block_misses)
		return;
	struct period *period = history_now(&frontend->monitor->history, clock_now());
	period->block_hits += heartbeat->block_hits - before->block_hits;
	period->block_misses += heartbeat->block_misses - before->block_misses;
}

static void measure_nodes(struct frontend *frontend, struct samples *samples)
{
	RECORDS_EACH (record, frontend->records, RECORD_NODE) {
		const Kvy__Node *member = record->value;
		const struct node *node = fleet_node(frontend, member->name);

		if (!member->removed)
			samples_set(samples, METRIC_node_state,
			            LABELS(member->name,
			                   node_state(fleet_is_admitted(node) ? node : NULL)),
			            1);
	}
}

static void measure_models(struct frontend *frontend, struct samples *samples)
{
	RECORDS_EACH (record, frontend->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;

		if (!model->policy->min_replicas)
			continue;
		samples_add(samples, METRIC_model_min_replicas, LABELS(model->spec->name),
		            model->policy->min_replicas);
		samples_add(samples, METRIC_model_ready_replicas, LABELS(model->spec->name), 0);
	}
	NODES_EACH (node, frontend) {
		for (size_t i = 0; node->online && i < node->heartbeat->n_replicas; i++) {
			const Kvy__Replica *replica = node->heartbeat->replicas[i];
			const Kvy__Model *model = records_value(frontend->records, RECORD_MODEL,
			                                        replica->model, NULL);

			if (model && replica->phase == KVY__REPLICA__PHASE__READY)
				samples_add(samples, METRIC_model_ready_replicas,
				            LABELS(model->spec->name), 1);
		}
	}
}

static void measure(struct frontend *frontend, struct samples *samples)
{
	samples_renew(samples, bus_is_connected(frontend->bus));
	samples_set(samples, METRIC_requests_in_flight, NULL, (double)admission_count(frontend));
	samples_set(samples, METRIC_directory_entries, NULL,
	            (double)directory_size(frontend->directory));
	measure_nodes(frontend, samples);
	measure_models(frontend, samples);
}

static void expose(const struct scrape *scrape)
{
	struct frontend *frontend = scrape->frontend;
	struct exhibit *exhibits = xcalloc(HASH_COUNT(frontend->nodes) + 1, sizeof(*exhibits));
	size_t count = 0, size;

	measure(frontend, &frontend->monitor->samples);
	exhibits[count++].samples = &frontend->monitor->samples;
	NODES_EACH (node, frontend) {
		const struct worker_readings *readings = worker_scrape_readings(node);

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

	frontend_unwait(scrape->frontend, &scrape->waiter);
	free(scrape);
}

static void poll_scrape(void *context)
{
	struct scrape *scrape = context;

	if (scrape->has_workers && !worker_scrape_poll(scrape->frontend, scrape->started, 0))
		return;
	expose(scrape);
	end_scrape(scrape);
}

void monitor_serve_metrics(struct frontend *frontend, struct http_request *request,
                           UNUSED const Kvy__Tenant *tenant)
{
	const char *workers = http_query(request, "workers");

	if (workers && strcasecmp(workers, "false") != 0 && strcasecmp(workers, "true") != 0) {
		http_reply_error(request, 400, "invalid_value", "workers",
		                 "workers is true or false, not '%.40s'", workers);
		return;
	}
	struct scrape *scrape = xmalloc(sizeof(*scrape));
	*scrape = (struct scrape){frontend, request, !workers || strcasecmp(workers, "true") == 0,
	                          clock_now(), .waiter = {.poll = poll_scrape, .context = scrape}};
	http_watch(request, &(struct http_watcher){.gone = end_scrape, .context = scrape});
	frontend_wait(frontend, &scrape->waiter);
	poll_scrape(scrape);
}

/* What the status page and `kvyard status` show. */
#include "frontend/admin/admin.h"
#include "frontend/admin/model_report.h"
#include "frontend/control/request_queue.h"
#include "frontend/control/worker_scrape.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/revisions.h"

#include <sys/param.h>

#define MAX_AGE (2 * SECOND) /* so that many open pages cost the workers no more than one */
#define RECENT (5 * MINUTE)

struct tenant_usage {
	const Kvy__Tenant *tenant;
	uint64_t bytes, blocks, fullest_bytes;
	double hits, misses, requests, prompt_tokens, cached_tokens, completion_tokens;
	UT_hash_handle by_id, by_name;
};

struct tenant_usages {
	struct tenant_usage *all, *by_id, *by_name;
	struct tenant_usage nobody;
};

static json_t *amount(double value)
{
	return json_integer((json_int_t)MIN(value, 0x1p62));
}

static json_t *share(double part, double whole)
{
	return whole > 0 ? json_real(part / whole) : json_null();
}

static json_t *milliseconds(kvy_duration time)
{
	return time < 0 ? json_null() : json_real((double)time / MILLISECOND);
}

static json_t *describe_phases(const struct period *period)
{
	json_t *phases = json_object();

	for (enum phase phase = 0; phase < PHASES; phase++)
		json_object_set_new(phases, phase_names[phase],
		                    milliseconds(period_phase(period, phase)));
	return phases;
}

static json_t *describe_period(const struct period *period)
{
	double hits = (double)period->block_hits;

	return json_pack("{s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "requests",
	                 amount((double)period->requests), "failures",
	                 amount((double)period->failures), "cached_tokens",
	                 amount((double)period->cached_tokens), "token_hit_rate",
	                 share((double)period->cached_tokens, (double)period->prompt_tokens),
	                 "block_hit_rate", share(hits, hits + (double)period->block_misses),
	                 "first_token_p50_ms", milliseconds(period_first_token(period, 0.5)),
	                 "first_token_p95_ms", milliseconds(period_first_token(period, 0.95)),
	                 "first_token_mean_ms", describe_phases(period), "prompt_tokens",
	                 amount((double)period->prompt_tokens), "completion_tokens",
	                 amount((double)period->completion_tokens));
}

static void add_history(json_t *status, struct history *history)
{
	json_t *periods = json_array();
	struct period recent = {0};

	history_now(history, clock_now());
	for (size_t age = history_length(history); age-- > 0;) {
		/* The period under way has too few requests for a point. */
		if (age > 0)
			json_array_append_new(periods, describe_period(history_at(history, age)));
		if (age < RECENT / HISTORY_STEP)
			period_add(&recent, history_at(history, age));
	}
	json_object_update_new(status, json_pack("{s:o,s:I,s:o}", "recent",
	                                         describe_period(&recent), "history_step_ms",
	                                         (json_int_t)(HISTORY_STEP / MILLISECOND),
	                                         "history", periods));
}

static json_t *describe_tiers(const struct samples *samples)
{
	static const char *const names[] = {"vram", "ram", "disk"};
	json_t *tiers = json_object();

	for (size_t i = 0; i < COUNT_OF(names); i++)
		json_object_set_new(tiers, names[i],
		                    json_pack("{s:o,s:o}", "bytes",
		                              amount(samples_get(samples, METRIC_store_bytes,
		                                                 LABELS(names[i]))),
		                              "budget_bytes",
		                              amount(samples_get(samples, METRIC_store_budget_bytes,
		                                                 LABELS(names[i])))));
	return tiers;
}

static json_t *describe_nodes(const struct control *control)
{
	const struct cluster *cluster = &control->cluster;
	json_t *nodes = nodes_json(cluster);
	json_t *json;
	size_t i;

	json_array_foreach (nodes, i, json) {
		const struct node *node =
			cluster_node(cluster, json_string_value(json_object_get(json, "name")));
		const struct worker_readings *readings =
			node ? worker_scrape_readings(control, node) : NULL;

		json_object_set_new(json, "tiers",
		                    readings ? describe_tiers(&readings->samples) : json_null());
	}
	return nodes;
}

static struct tenant_usage *usage_named(struct tenant_usages *usages, const struct series *series)
{
	struct tenant_usage *usage;

	HASH_FIND(by_name, usages->by_name, series->labels[0], strlen(series->labels[0]), usage);
	return usage ? usage : &usages->nobody;
}

static void add_node_usage(struct tenant_usages *usages, const struct worker_readings *readings)
{
	for (size_t i = 0; i < readings->message->n_tenants; i++) {
		const Kvy__TenantUsage *held = readings->message->tenants[i];
		struct tenant_usage *usage;

		HASH_FIND(by_id, usages->by_id, held->tenant_id.data, held->tenant_id.len, usage);
		if (!usage)
			continue;
		usage->bytes += held->bytes;
		usage->blocks += held->blocks;
		usage->fullest_bytes = MAX(usage->fullest_bytes, held->bytes);
	}
	SERIES_EACH (series, &readings->samples, METRIC_block_hits_total)
		usage_named(usages, series)->hits += series->value;
	SERIES_EACH (series, &readings->samples, METRIC_block_misses_total)
		usage_named(usages, series)->misses += series->value;
}

static void add_usage(struct tenant_usages *usages, const struct monitor *monitor)
{
	const struct control *control = monitor->control;
	const struct samples *own = &monitor->samples;

	NODES_EACH (node, &control->cluster) {
		const struct worker_readings *readings = worker_scrape_readings(control, node);

		if (readings)
			add_node_usage(usages, readings);
	}
	SERIES_EACH (series, own, METRIC_requests_total)
		usage_named(usages, series)->requests += series->value;
	SERIES_EACH (series, own, METRIC_prompt_tokens_total)
		usage_named(usages, series)->prompt_tokens += series->value;
	SERIES_EACH (series, own, METRIC_cached_tokens_total)
		usage_named(usages, series)->cached_tokens += series->value;
	SERIES_EACH (series, own, METRIC_completion_tokens_total)
		usage_named(usages, series)->completion_tokens += series->value;
}

static json_t *describe_usage(const struct tenant_usage *usage)
{
	return json_pack("{s:s,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "name",
	                 usage->tenant->name, "bytes", amount((double)usage->bytes), "blocks",
	                 amount((double)usage->blocks), "fullest_node_bytes",
	                 amount((double)usage->fullest_bytes), "max_bytes",
	                 amount((double)usage->tenant->max_bytes), "requests",
	                 amount(usage->requests), "cached_tokens", amount(usage->cached_tokens),
	                 "token_hit_rate", share(usage->cached_tokens, usage->prompt_tokens),
	                 "block_hit_rate", share(usage->hits, usage->hits + usage->misses),
	                 "prompt_tokens", amount(usage->prompt_tokens), "completion_tokens",
	                 amount(usage->completion_tokens));
}

static json_t *describe_tenants(const struct monitor *monitor)
{
	const struct cluster *cluster = &monitor->control->cluster;
	struct tenant_usages usages = {
		.all = xcalloc(records_count(cluster->records, RECORD_TENANT),
	                       sizeof(struct tenant_usage))};
	json_t *tenants = json_array();
	size_t count = 0;

	RECORDS_EACH (record, cluster->records, RECORD_TENANT) {
		struct tenant_usage *usage = &usages.all[count++];
		const Kvy__Tenant *tenant = usage->tenant = record->value;

		HASH_ADD_KEYPTR(by_id, usages.by_id, tenant->id.data, tenant->id.len, usage);
		HASH_ADD_KEYPTR(by_name, usages.by_name, tenant->name, strlen(tenant->name), usage);
	}
	add_usage(&usages, monitor);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(tenants, describe_usage(&usages.all[i]));
	HASH_CLEAR(by_id, usages.by_id);
	HASH_CLEAR(by_name, usages.by_name);
	free(usages.all);
	return tenants;
}

/* A worker's queue has the requests of all frontends. */
static size_t count_waiting_on_workers(const struct cluster *cluster, const Kvy__Model *model)
{
	const struct model_revisions revisions = model_revisions(model);
	size_t count = 0;

	for (size_t i = 0; i < revisions.count; i++) {
		ENDPOINTS_EACH (endpoint, cluster, revisions.items[i].spec_digest) {
			const Kvy__Replica *replica =
				node_replica(endpoint->node, revisions.items[i].spec_digest);
			const Kvy__Load *load =
				replica && endpoint->node->online ? replica->load : NULL;

			if (load && load->capacity && load->requests > load->capacity)
				count += load->requests - load->capacity;
		}
	}
	return count;
}

static json_t *describe_model(const struct api *api, const Kvy__Model *model)
{
	json_t *json = model_json(api->control, model);
	size_t here = request_queues_count_waiting(api->control->request_queues, model->spec->name);
	size_t on_workers = count_waiting_on_workers(&api->control->cluster, model);

	json_object_set_new(json, "queued",
	                    json_pack("{s:o,s:o}", "frontend", amount((double)here), "workers",
	                              amount((double)on_workers)));
	return json;
}

static void await_scrape(struct operation *operation)
{
	struct control *control = operation->control;
	struct monitor *monitor = operation->api->monitor;
	json_t *models;

	if (!worker_scrape_poll(control, operation->started, MAX_AGE))
		return;
	json_object_update_new(
		operation->result,
		json_pack("{s:s,s:I,s:b,s:o,s:o,s:o}", "version", KVYARD_VERSION, "uptime_ms",
	                  (json_int_t)((clock_now() - monitor->started) / MILLISECOND),
	                  "nats_connected", bus_is_connected(control->bus), "nodes",
	                  describe_nodes(control), "models", models = json_array(), "tenants",
	                  describe_tenants(monitor)));
	RECORDS_EACH (record, control->cluster.records, RECORD_MODEL)
		json_array_append_new(models, describe_model(operation->api, record->value));
	if (control->cluster.trouble)
		json_object_set_new(operation->result, "trouble",
		                    json_lossy_text(control->cluster.trouble));
	add_history(operation->result, &monitor->history);
	operation_succeed(operation);
}

void admin_report_status(struct operation *operation)
{
	operation_poll(operation, await_scrape);
}

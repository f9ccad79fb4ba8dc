#include "worker/metrics.h"
#include "base/text.h"
#include "model/room.h"
#include "worker/checkpoints/downloader.h"
#include "worker/copies/copy_order.h"
#include "worker/engines/replicas.h"
#include "worker/warm/holdings.h"

static const char *const protocols[STATS_PROTOCOLS] = {"link", "resp"};
static const char *const places[FOUND_PLACES] = {"ram", "disk", "peer"};

void worker_metrics_start(struct worker_metrics *metrics)
{
	static const char *const phases[] = {"installing", "staging", "loading", "ready"};

	/* Prometheus sees no increase in a counter that is born at 1. */
	for (size_t i = 0; i < COUNT_OF(phases); i++)
		samples_open(&metrics->samples, METRIC_replica_failures_total, LABELS(phases[i]));
	samples_open(&metrics->samples, METRIC_load_timeouts_total, NULL);
	samples_open(&metrics->samples, METRIC_engine_restarts_total, NULL);
	samples_open(&metrics->samples, METRIC_load_budget_used_ratio, NULL);
}

void worker_metrics_finish(struct worker_metrics *metrics)
{
	samples_finish(&metrics->samples);
}

static bool is_tenant(void *context, const char *name)
{
	const struct worker_metrics *metrics = context;

	return node_tenants_has_name(metrics->tenants, name);
}

void worker_metrics_forget_tenants(struct worker_metrics *metrics)
{
	samples_retain(&metrics->samples, LABEL_TENANT, is_tenant, metrics);
}

static void add(struct worker_metrics *metrics, enum metric_id metric, const char *const *labels,
                uint64_t amount)
{
	if (amount)
		samples_add(&metrics->samples, metric, labels, (double)amount);
}

static void add_by_status(struct worker_metrics *metrics, enum metric_id metric, const char *tenant,
                          const char *protocol, const uint64_t amounts[STATS_STATUSES])
{
	for (kvy_status status = 0; status < STATS_STATUSES; status++) {
		const char *name = kvy_status_name(status);
		char reason[32];

		if (!amounts[status])
			continue;
		snprintf(reason, sizeof(reason), "%s",
		         name + (strncmp(name, "MISS_", strlen("MISS_")) ? 0 : strlen("MISS_")));
		add(metrics, metric, LABELS(tenant, protocol, text_lower(reason)), amounts[status]);
	}
}

static void take_stats(void *context, const struct block_stats *stats)
{
	struct worker_metrics *metrics = context;
	const ProtobufCBinaryData id = {TENANT_ID_SIZE, (uint8_t *)stats->tenant_id};
	const Kvy__Tenant *known = node_tenants_find(metrics->tenants, id);
	const char *tenant = known ? known->name : "";

	for (size_t i = 0; i < STATS_PROTOCOLS; i++) {
		for (size_t place = 0; place < FOUND_PLACES; place++) {
			add(metrics, METRIC_block_hits_total,
			    LABELS(tenant, protocols[i], places[place]), stats->hits[i][place]);
			metrics->hits += stats->hits[i][place];
		}
		for (size_t status = 0; status < STATS_STATUSES; status++)
			metrics->misses += stats->misses[i][status];
		add_by_status(metrics, METRIC_block_misses_total, tenant, protocols[i],
		              stats->misses[i]);
		add_by_status(metrics, METRIC_block_puts_total, tenant, protocols[i],
		              stats->puts[i]);
	}
	add(metrics, METRIC_block_read_bytes_total, LABELS(tenant), stats->read_bytes);
	add(metrics, METRIC_block_written_bytes_total, LABELS(tenant), stats->written_bytes);
	add(metrics, METRIC_block_lent_bytes_total, LABELS(tenant), stats->peer_read_bytes);
}

void worker_metrics_report(struct worker_metrics *metrics, Kvy__Heartbeat *heartbeat)
{
	block_service_drain_stats(metrics->blocks, take_stats, metrics);
	heartbeat->block_hits = metrics->hits;
	heartbeat->block_misses = metrics->misses;
}

static void set(struct worker_metrics *metrics, enum metric_id metric, const char *const *labels,
                uint64_t value)
{
	samples_set(&metrics->samples, metric, labels, (double)value);
}

static void read_store(struct worker_metrics *metrics)
{
	struct store_usage usage = store_usage(block_service_store(metrics->blocks));

	set(metrics, METRIC_store_blocks, NULL, usage.blocks);
	set(metrics, METRIC_store_bytes, LABELS("vram"), usage.vram_bytes);
	set(metrics, METRIC_store_bytes, LABELS("ram"), usage.ram_bytes);
	set(metrics, METRIC_store_bytes, LABELS("disk"), usage.disk_bytes);
	set(metrics, METRIC_store_budget_bytes, LABELS("vram"), usage.vram_budget);
	set(metrics, METRIC_store_budget_bytes, LABELS("ram"), metrics->settings->ram_budget);
	set(metrics, METRIC_store_budget_bytes, LABELS("disk"), metrics->settings->disk_budget);
	set(metrics, METRIC_second_copy_bytes, NULL,
	    copy_orders_second_copy_bytes(metrics->copy_orders));
	set(metrics, METRIC_vram_hits_total, NULL, usage.vram_hits);
	set(metrics, METRIC_quarantines_total, NULL, usage.quarantines);
	set(metrics, METRIC_evictions_total, LABELS("ram", "space"), usage.ram_evictions.for_space);
	set(metrics, METRIC_evictions_total, LABELS("ram", "quota"), usage.ram_evictions.for_quota);
	set(metrics, METRIC_evictions_total, LABELS("disk", "space"),
	    usage.disk_evictions.for_space);
	set(metrics, METRIC_evictions_total, LABELS("disk", "quota"),
	    usage.disk_evictions.for_quota);
}

static struct store_share share_of(const struct worker_metrics *metrics, const Kvy__Tenant *tenant)
{
	struct store_owner owner = {.epoch = tenant->epoch};

	memcpy(owner.tenant_id, tenant->id.data, TENANT_ID_SIZE);
	return store_share(block_service_store(metrics->blocks), &owner);
}

/* usage is NULL, or has room for every tenant. Returns how many hold bytes. */
static size_t read_tenants(struct worker_metrics *metrics, Kvy__TenantUsage *usage)
{
	size_t count = 0;

	for (const struct node_tenant *entry = metrics->tenants->entries; entry;
	     entry = entry->hh.next) {
		const Kvy__Tenant *tenant = entry->tenant;
		struct store_share share = share_of(metrics, tenant);

		if (!share.bytes)
			continue;
		add(metrics, METRIC_tenant_bytes, LABELS(tenant->name), share.bytes);
		add(metrics, METRIC_tenant_quota_bytes, LABELS(tenant->name), tenant->max_bytes);
		if (usage) {
			kvy__tenant_usage__init(&usage[count]);
			usage[count].tenant_id = tenant->id;
			usage[count].bytes = share.bytes;
			usage[count].blocks = share.blocks;
		}
		count++;
	}
	return count;
}

static void read_replica(struct worker_metrics *metrics, const Kvy__Replica *replica)
{
	const char *const *model = LABELS(replica->model);

	add(metrics, METRIC_replicas, LABELS(replica->model, replica_phase_name(replica)), 1);
	if (replica->phase == KVY__REPLICA__PHASE__STAGING) {
		set(metrics, METRIC_staged_bytes, model, replica->staged_bytes);
		set(metrics, METRIC_checkpoint_bytes, model, replica->budget->bytes);
	}
	/* In a rollover the newer replica comes later. */
	if (replica->phase == KVY__REPLICA__PHASE__LOADING ||
	    replica->phase == KVY__REPLICA__PHASE__READY) {
		samples_set(&metrics->samples, METRIC_load_elapsed_seconds, model,
		            (double)replica->loading_ms / 1000);
		samples_set(&metrics->samples, METRIC_load_budget_seconds, model,
		            (double)replica->budget->ms / 1000);
	}
}

static bool is_never(UNUSED void *context, UNUSED const char *name)
{
	return false;
}

static void read_models(struct worker_metrics *metrics)
{
	struct replica_list replicas;
	const Kvy__Stock *stock = downloader_report(metrics->downloader);

	/* Only gauges name models here. */
	samples_retain(&metrics->samples, LABEL_MODEL, is_never, NULL);
	replicas_list(metrics->replicas, &replicas);
	for (size_t i = 0; i < replicas.count; i++)
		read_replica(metrics, replicas.items[i]);
	set(metrics, METRIC_staging_bytes_total, LABELS("nats"), stock->from_nats);
	set(metrics, METRIC_staging_bytes_total, LABELS("frontend"), stock->from_frontend);
	set(metrics, METRIC_staging_bytes_total, LABELS("peers"), stock->from_peers);
}

static size_t read_all(struct worker_metrics *metrics, Kvy__TenantUsage *usage)
{
	block_service_drain_stats(metrics->blocks, take_stats, metrics);
	samples_renew(&metrics->samples, bus_is_connected(metrics->bus));
	read_store(metrics);
	read_models(metrics);
	warm_holdings_read_metrics(metrics->warm, &metrics->samples);
	return read_tenants(metrics, usage);
}

void worker_metrics_read(struct worker_metrics *metrics)
{
	read_all(metrics, NULL);
}

void worker_metrics_send(struct worker_metrics *metrics, struct stream *stream)
{
	Kvy__Metrics message = KVY__METRICS__INIT;
	Kvy__TenantUsage *usage = xcalloc(HASH_COUNT(metrics->tenants->entries), sizeof(*usage));

	message.n_tenants = read_all(metrics, usage);
	message.tenants = xcalloc(message.n_tenants, sizeof(*message.tenants));
	for (size_t i = 0; i < message.n_tenants; i++)
		message.tenants[i] = &usage[i];
	samples_lend(&metrics->samples, &message);
	stream_send_message(stream, &message);
	stream_end(stream, NULL);
	free(message.tenants);
	free(message.samples);
	free(usage);
}

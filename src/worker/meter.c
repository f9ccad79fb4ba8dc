#include "worker/meter.h"
#include "base/message.h"
#include "base/text.h"
#include "model/room.h"
#include "worker/blocks/keyring.h"
#include "worker/engines/replicas.h"
#include "worker/engines/supplier.h"

struct known_tenant {
	const Kvy__Tenant *tenant;
	Kvy__TenantUsage usage;
	UT_hash_handle by_id, by_name;
};

static const char *const protocols[STATS_PROTOCOLS] = {"link", "resp"};
static const char *const places[FOUND_PLACES] = {"ram", "disk", "peer"};

void meter_start(struct meter *meter)
{
	static const char *const phases[] = {"installing", "staging", "loading", "ready"};

	/* Prometheus sees no increase in a counter that is born at 1. */
	for (size_t i = 0; i < COUNT_OF(phases); i++)
		samples_open(&meter->samples, METRIC_replica_failures_total, LABELS(phases[i]));
	samples_open(&meter->samples, METRIC_load_timeouts_total, NULL);
	samples_open(&meter->samples, METRIC_engine_restarts_total, NULL);
	samples_open(&meter->samples, METRIC_load_budget_used_ratio, NULL);
}

static void forget_tenants(struct meter *meter)
{
	HASH_CLEAR(by_id, meter->by_id);
	HASH_CLEAR(by_name, meter->by_name);
	free(meter->tenants);
	message_free(meter->table);
}

void meter_finish(struct meter *meter)
{
	forget_tenants(meter);
	samples_finish(&meter->samples);
}

static bool is_tenant(void *context, const char *name)
{
	const struct meter *meter = context;
	struct known_tenant *known;

	HASH_FIND(by_name, meter->by_name, name, strlen(name), known);
	return known != NULL;
}

void meter_set_tenants(struct meter *meter, const Kvy__TenantTable *table)
{
	forget_tenants(meter);
	meter->table = message_clone(table);
	meter->tenants = xcalloc(table->n_tenants, sizeof(*meter->tenants));
	for (size_t i = 0; meter->table && i < table->n_tenants; i++) {
		struct known_tenant *known = &meter->tenants[i];
		const Kvy__Tenant *tenant = known->tenant = meter->table->tenants[i];

		if (!tenant_is_usable(tenant))
			continue;
		kvy__tenant_usage__init(&known->usage);
		known->usage.tenant_id = tenant->id;
		HASH_ADD_KEYPTR(by_id, meter->by_id, tenant->id.data, TENANT_ID_SIZE, known);
		HASH_ADD_KEYPTR(by_name, meter->by_name, tenant->name, strlen(tenant->name), known);
	}
	samples_retain(&meter->samples, LABEL_TENANT, is_tenant, meter);
}

static void add(struct meter *meter, enum metric_id metric, const char *const *labels,
                uint64_t amount)
{
	if (amount)
		samples_add(&meter->samples, metric, labels, (double)amount);
}

static void add_by_status(struct meter *meter, enum metric_id metric, const char *tenant,
                          const char *protocol, const uint64_t amounts[STATS_STATUSES])
{
	for (kvy_status status = 0; status < STATS_STATUSES; status++) {
		const char *name = kvy_status_name(status);
		char reason[32];

		if (!amounts[status])
			continue;
		snprintf(reason, sizeof(reason), "%s",
		         name + (strncmp(name, "MISS_", strlen("MISS_")) ? 0 : strlen("MISS_")));
		add(meter, metric, LABELS(tenant, protocol, text_lower(reason)), amounts[status]);
	}
}

static void take_tally(void *context, const struct block_stats *tally)
{
	struct meter *meter = context;
	struct known_tenant *known;

	HASH_FIND(by_id, meter->by_id, tally->tenant_id, TENANT_ID_SIZE, known);
	const char *tenant = known ? known->tenant->name : "";
	for (size_t i = 0; i < STATS_PROTOCOLS; i++) {
		for (size_t place = 0; place < FOUND_PLACES; place++) {
			add(meter, METRIC_block_hits_total,
			    LABELS(tenant, protocols[i], places[place]), tally->hits[i][place]);
			meter->hits += tally->hits[i][place];
		}
		for (size_t status = 0; status < STATS_STATUSES; status++)
			meter->misses += tally->misses[i][status];
		add_by_status(meter, METRIC_block_misses_total, tenant, protocols[i],
		              tally->misses[i]);
		add_by_status(meter, METRIC_block_puts_total, tenant, protocols[i], tally->puts[i]);
	}
	add(meter, METRIC_block_read_bytes_total, LABELS(tenant), tally->read_bytes);
	add(meter, METRIC_block_written_bytes_total, LABELS(tenant), tally->written_bytes);
	add(meter, METRIC_block_lent_bytes_total, LABELS(tenant), tally->lent_bytes);
}

void meter_report(struct meter *meter, Kvy__Heartbeat *heartbeat)
{
	block_service_drain_stats(meter->blocks, take_tally, meter);
	heartbeat->block_hits = meter->hits;
	heartbeat->block_misses = meter->misses;
}

static void set(struct meter *meter, enum metric_id metric, const char *const *labels,
                uint64_t value)
{
	samples_set(&meter->samples, metric, labels, (double)value);
}

static void read_store(struct meter *meter)
{
	struct store_usage usage = store_usage(block_service_store(meter->blocks));

	set(meter, METRIC_store_blocks, NULL, usage.blocks);
	set(meter, METRIC_store_bytes, LABELS("vram"), usage.vram_bytes);
	set(meter, METRIC_store_bytes, LABELS("ram"), usage.ram_bytes);
	set(meter, METRIC_store_bytes, LABELS("disk"), usage.disk_bytes);
	set(meter, METRIC_store_budget_bytes, LABELS("vram"), usage.vram_budget);
	set(meter, METRIC_store_budget_bytes, LABELS("ram"), meter->settings->ram_budget);
	set(meter, METRIC_store_budget_bytes, LABELS("disk"), meter->settings->disk_budget);
	set(meter, METRIC_vram_hits_total, NULL, usage.vram_hits);
	set(meter, METRIC_quarantines_total, NULL, usage.quarantines);
	set(meter, METRIC_evictions_total, LABELS("ram", "space"), usage.ram_evictions.for_space);
	set(meter, METRIC_evictions_total, LABELS("ram", "quota"), usage.ram_evictions.for_quota);
	set(meter, METRIC_evictions_total, LABELS("disk", "space"), usage.disk_evictions.for_space);
	set(meter, METRIC_evictions_total, LABELS("disk", "quota"), usage.disk_evictions.for_quota);
}

static void read_tenants(struct meter *meter)
{
	for (struct known_tenant *known = meter->by_id; known; known = known->by_id.next) {
		const Kvy__Tenant *tenant = known->tenant;
		struct store_owner owner = {.epoch = tenant->epoch};

		memcpy(owner.tenant_id, tenant->id.data, TENANT_ID_SIZE);
		struct store_share share = store_share(block_service_store(meter->blocks), &owner);
		known->usage.bytes = share.bytes;
		known->usage.blocks = share.blocks;
		add(meter, METRIC_tenant_bytes, LABELS(tenant->name), share.bytes);
		add(meter, METRIC_tenant_quota_bytes, LABELS(tenant->name),
		    share.bytes ? tenant->max_bytes : 0);
	}
}

static void read_replica(struct meter *meter, const Kvy__Replica *replica)
{
	const char *const *model = LABELS(replica->model);

	add(meter, METRIC_replicas, LABELS(replica->model, replica_phase_name(replica)), 1);
	if (replica->phase == KVY__REPLICA__PHASE__STAGING) {
		set(meter, METRIC_staged_bytes, model, replica->staged_bytes);
		set(meter, METRIC_checkpoint_bytes, model, replica->budget->bytes);
	}
	/* In a rollover the newer replica comes later. */
	if (replica->phase == KVY__REPLICA__PHASE__LOADING ||
	    replica->phase == KVY__REPLICA__PHASE__READY) {
		samples_set(&meter->samples, METRIC_load_elapsed_seconds, model,
		            (double)replica->loading_ms / 1000);
		samples_set(&meter->samples, METRIC_load_budget_seconds, model,
		            (double)replica->budget->ms / 1000);
	}
}

static bool is_never(UNUSED void *context, UNUSED const char *name)
{
	return false;
}

static void read_models(struct meter *meter)
{
	Kvy__Heartbeat report = KVY__HEARTBEAT__INIT;
	Kvy__Replica *replicas[MAX_REPLICAS];
	const Kvy__Stock *stock = supply_stock(meter->supply);

	/* Only gauges name models here. */
	samples_retain(&meter->samples, LABEL_MODEL, is_never, NULL);
	replicas_report(meter->replicas, &report, replicas);
	for (size_t i = 0; i < report.n_replicas; i++)
		read_replica(meter, replicas[i]);
	set(meter, METRIC_staging_bytes_total, LABELS("nats"), stock->from_nats);
	set(meter, METRIC_staging_bytes_total, LABELS("frontend"), stock->from_frontend);
	set(meter, METRIC_staging_bytes_total, LABELS("peers"), stock->from_peers);
}

void meter_read(struct meter *meter)
{
	block_service_drain_stats(meter->blocks, take_tally, meter);
	samples_renew(&meter->samples, bus_is_connected(meter->bus));
	read_store(meter);
	read_tenants(meter);
	read_models(meter);
}

void meter_send(struct meter *meter, struct stream *stream)
{
	Kvy__Metrics message = KVY__METRICS__INIT;

	meter_read(meter);
	samples_lend(&meter->samples, &message);
	message.tenants = xcalloc(HASH_CNT(by_id, meter->by_id), sizeof(*message.tenants));
	for (struct known_tenant *known = meter->by_id; known; known = known->by_id.next)
		if (known->usage.bytes)
			message.tenants[message.n_tenants++] = &known->usage;
	stream_send_message(stream, &message);
	stream_end(stream, NULL);
	free(message.tenants);
	free(message.samples);
}

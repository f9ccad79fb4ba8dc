/* A worker's metrics, on its control loop. */
#pragma once

#include "bus/stream.h"
#include "metrics/wire.h"
#include "worker/blocks/service.h"

/* Zero the rest, and set the first group before worker_metrics_start(). */
struct worker_metrics {
	const struct settings *settings;
	struct bus *bus;
	struct block_service *blocks;
	struct downloader *downloader;
	struct replicas *replicas;

	struct samples samples;
	Kvy__TenantTable *table;
	struct known_tenant *tenants, *by_id, *by_name;
	uint64_t hits, misses;
};

void worker_metrics_start(struct worker_metrics *metrics);
void worker_metrics_finish(struct worker_metrics *metrics);

void worker_metrics_set_tenants(struct worker_metrics *metrics,
                                const Kvy__TenantTable *table); /* copies it */
/* Fills in the totals of hits and misses. */
void worker_metrics_report(struct worker_metrics *metrics, Kvy__Heartbeat *heartbeat);
/* Brings the samples up to date. */
void worker_metrics_read(struct worker_metrics *metrics);
/* Answers a frontend's METHOD_METRICS. */
void worker_metrics_send(struct worker_metrics *metrics, struct stream *stream);

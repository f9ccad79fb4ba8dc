/* A worker's metrics, on its control loop. */
#pragma once

#include "bus/stream.h"
#include "metrics/wire.h"
#include "worker/blocks/service.h"
#include "worker/tenants.h"

/* Zero the rest, and set the first group before worker_metrics_start(). */
struct worker_metrics {
	const struct settings *settings;
	struct bus *bus;
	struct block_service *blocks;
	struct downloader *downloader;
	struct replicas *replicas;
	const struct node_tenants *tenants;
	const struct warm_holdings *warm;
	const struct copy_orders *copy_orders;

	struct samples samples;
	uint64_t hits, misses;
};

void worker_metrics_start(struct worker_metrics *metrics);
void worker_metrics_finish(struct worker_metrics *metrics);

/* Drops the series of tenants that are no longer in the set. */
void worker_metrics_forget_tenants(struct worker_metrics *metrics);
/* Fills in the totals of hits and misses. */
void worker_metrics_report(struct worker_metrics *metrics, Kvy__Heartbeat *heartbeat);
/* Brings the samples up to date. */
void worker_metrics_read(struct worker_metrics *metrics);
/* Answers a frontend's METHOD_METRICS. */
void worker_metrics_send(struct worker_metrics *metrics, struct stream *stream);

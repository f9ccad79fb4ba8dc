/* What a frontend knows of how the cluster is doing, and the routes that tell it. */
#pragma once

#include "frontend/admin/operation.h"
#include "frontend/observe/history.h"
#include "metrics/samples.h"

struct monitor {
	kvy_time started;
	struct samples samples; /* its own */
	struct history history;
	struct scrape_call *answers; /* census.c */
	size_t open_calls;
};

/* monitor.c */
struct monitor *monitor_create(void);
void monitor_destroy(struct frontend *frontend); /* once the bus has stopped */
/* Drops the series of tenants and models that were removed. */
void monitor_forget_removed(struct frontend *frontend);
/* before is the node's previous heartbeat, or NULL. */
void monitor_hear(struct frontend *frontend, const Kvy__Heartbeat *before,
                  const Kvy__Heartbeat *heartbeat);
void monitor_serve_metrics(struct frontend *frontend, struct http_request *request,
                           const Kvy__Tenant *tenant);

/* status.c */
operation_step admin_report_status;

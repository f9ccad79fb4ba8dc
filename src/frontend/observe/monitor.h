/* What a frontend has measured, and the route that tells Prometheus. */
#pragma once

#include "frontend/control/control.h"
#include "frontend/observe/audit.h"
#include "frontend/observe/history.h"
#include "http/reply.h"
#include "metrics/samples.h"

struct monitor {
	struct control *control;
	kvy_time started;
	struct samples samples; /* its own */
	struct history history;
	struct audit audit;

	/* request_usage.c */
	struct request_usage *usages; /* by ticket */
	uint64_t last_ticket;
	struct timer *booking_timer;

	/* How far it has followed the cluster. */
	uint64_t names_revision;
	uint64_t block_hits, block_misses;
};

struct monitor *monitor_create(struct control *control);
void monitor_destroy(struct monitor *monitor);
/* Counts the workers' block lookups, and drops the series of removed tenants and models. */
void monitor_reconcile(struct monitor *monitor);
void monitor_serve_metrics(struct monitor *monitor, struct http_request *request,
                           size_t requests_in_flight);

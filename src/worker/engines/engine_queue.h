/*
 * How many requests an engine is given at once. The rest wait on the worker or a frontend, where
 * tenants take turns. An engine that batches all it can says in its metrics how many it runs, and
 * is then given a few more than that.
 */
#pragma once

#include "worker/engines/engine_ops.h"

/* Of a server whose model was added without --slots. */
#define UNKNOWN_CAPACITY 256
#define MAX_CAPACITY 4096
/* It is given at least this many more than it runs. */
#define MIN_SPARE_REQUESTS 4

struct engine_queue {
	unsigned running, waiting;
};

/* in_flight is how many it has been given. */
unsigned engine_queue_capacity(unsigned capacity, unsigned in_flight, struct engine_queue queue);

/* Reads an engine's queue from its Prometheus metrics. Zero it, then set the first two fields. */
struct queue_probe {
	void (*read)(void *context, struct engine_queue queue);
	void *context;

	const struct engine_gauges *gauges;
	struct http_call *call;
	struct engine_queue queue;
	bool has_waiting;
	char line[1024];
	size_t line_size;
};

/* Does nothing for a kind of engine that has no such metrics, or while a read is under way. */
void queue_probe_start(struct queue_probe *probe, const struct launch *engine,
                       struct http_client *http);
void queue_probe_cancel(struct queue_probe *probe);

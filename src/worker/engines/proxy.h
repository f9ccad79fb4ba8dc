/*
 * Relays requests from NATS to an engine, and its replies back, at the pace of the reader. Those
 * beyond the engine's capacity wait, and take turns by tenant.
 */
#pragma once

#include "model/fair_queue.h"
#include "worker/engines/engine_queue.h"
#include "worker/engines/engine_stats.h"
#include "worker/engines/host.h"
#include "worker/engines/late_count.h"
#include "worker/engines/supervisor.h"

/* The requests of one replica. */
struct proxies {
	/* Set by their owner. */
	const struct replica_host *host;
	struct http_client *http;
	const char *model;
	unsigned capacity;  /* while the engine has not said otherwise */
	loop_task *counted; /* one has begun or ended */
	void *context;

	struct proxy_request *list;
	unsigned count;
	struct late_count *late_counts;
	struct engine_traffic traffic;
	struct engine_stats stats;
	struct fair_queue queue;
	struct timer *admit_timer;
	struct queue_probe probe;
	unsigned measured_capacity; /* or 0 */
};

/* After the owner's fields are set. */
void proxies_init(struct proxies *proxies);
void proxies_finish(struct proxies *proxies);

/* Takes over request, which came from message_unpack(). */
void proxy_start(struct proxies *proxies, const struct supervisor *supervisor,
                 struct stream *stream, Kvy__InferRequest *request);
/* Fails them all, without calling `counted`. */
void proxies_abort(struct proxies *proxies, const char *why);

unsigned proxies_capacity(const struct proxies *proxies);
/* Asks the engine how many it runs, if it is of a kind that tells. */
void proxies_measure_capacity(struct proxies *proxies, const struct supervisor *supervisor);

/* Relays requests from NATS to an engine, and its replies back, at the pace of the reader. */
#pragma once

#include "worker/engines/engine_stats.h"
#include "worker/engines/host.h"
#include "worker/engines/supervisor.h"

/* The requests of one replica. */
struct proxies {
	const struct replica_host *host;
	struct http_client *http;
	const char *model;
	loop_task *counted; /* one has begun or ended */
	void *context;
	struct proxy_request *list;
	unsigned count;
	struct engine_traffic traffic;
	struct engine_stats stats;
};

/* Takes over request, which came from message_unpack(). */
void proxy_start(struct proxies *proxies, const struct launch *engine, struct stream *stream,
                 Kvy__InferRequest *request);
/* Fails them all, without calling `counted`. */
void proxies_abort(struct proxies *proxies, const char *why);

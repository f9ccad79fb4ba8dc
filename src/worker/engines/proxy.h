/* Relays requests from NATS to an engine, and its replies back, at the pace of the reader. */
#pragma once

#include "worker/engines/process.h"
#include "worker/engines/replicas.h"

/* The requests of one replica. */
struct proxies {
	const struct replica_host *host;
	struct http_client *http;
	loop_task *idle; /* the last one has ended */
	void *context;
	struct proxy *list;
};

void proxy_start(struct proxies *proxies, const struct engine_address *address,
                 struct stream *stream, const Kvy__InferRequest *request);

/*
 * A worker on a loop that its caller runs. It has no globals and takes no signals, so one process
 * can hold several.
 */
#pragma once

#include "base/settings.h"
#include "loop/loop.h"
#include "trust/join.h"

#include <protobuf-c/protobuf-c.h>

/* The process around the worker. */
struct worker_host {
	uint32_t pid;
	uint64_t instance; /* see Heartbeat */
	ProtobufCBinaryData public_key;
	/* Both are optional. */
	void (*admitted)(void *context); /* once, when the first table of tenants has come */
	void (*renew)(void *context, const char *certificate);
	void *context;
};

/* Sends the first heartbeat. settings, join and the host's public key must outlive the worker. */
struct worker *worker_create(struct loop *loop, const struct settings *settings,
                             const struct join *join, const struct worker_host *host,
                             struct error *error);
/* False, with the reason, once the worker cannot go on. It stops the loop at that moment. */
bool worker_check(struct worker *worker, struct error *error);
struct worker_metrics *worker_metrics(struct worker *worker);

/* Frontends send it nothing new, and it hands its blocks to its peers until the deadline. */
void worker_drain(struct worker *worker, kvy_time deadline);
size_t worker_count_requests(const struct worker *worker);
/* Whether its requests and its handover have ended. */
bool worker_is_drained(const struct worker *worker);
/* Tells the frontends that it is gone, fails the requests that are left, and stops its engines. */
void worker_leave(struct worker *worker);
size_t worker_count_replicas(const struct worker *worker);
/* After it has left: its store takes no more blocks, and goes on writing them to its disk. */
void worker_close_store(struct worker *worker);
uint64_t worker_unwritten_bytes(const struct worker *worker);
/* Kills the engines that are left, and tells nobody. It does not run the loop. Safe on NULL. */
void worker_destroy(struct worker *worker);

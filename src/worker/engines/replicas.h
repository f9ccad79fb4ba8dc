/* The models on this worker, each taken from an order through staging and loading to serving. */
#pragma once

#include "bus/stream.h"
#include "worker/blocks/service.h"

#define MAX_REPLICAS 128

struct replica_host {
	struct loop *loop;
	struct bus *bus;
	struct block_service *blocks;
	struct supply *supply;
	const struct settings *settings;
	const char *node;
	loop_task *changed;  /* a replica is in another phase */
	loop_task *answered; /* a request's reply is about to end */
	void *context;
};

struct replicas *replicas_create(const struct replica_host *host, struct error *error);
/* Kills the engines. Call bus_stop() first. Safe on NULL. */
void replicas_destroy(struct replicas *replicas);

bool replicas_order(struct replicas *replicas, const Kvy__Order *order, const char *frontend,
                    struct error *error);
/* Answers METHOD_INFER. */
void replicas_serve(struct replicas *replicas, struct stream *stream, const void *data,
                    size_t size);

/* Valid until the next turn of the loop. */
struct replica_report {
	Kvy__Replica *replicas[MAX_REPLICAS];
	size_t count;
	bool changing; /* one of them is staging or loading */
	bool has_engine;
};

void replicas_report(struct replicas *replicas, struct replica_report *report);

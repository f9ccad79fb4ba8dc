/* Tenants who ask any frontend for completions, and check what comes back. */
#pragma once

#include "base/error.h"
#include "fake/engine.h"

struct request_spec {
	struct sim_host *host;
	size_t tenant, model;
	struct engine_work work; /* what it leaves at 0 is drawn for each request */
	bool is_flex, must_succeed;
	const char *prefer; /* one of zones, or NULL */
	loop_task *done;    /* optional */
	void *context;
};

struct sim_request {
	struct request_spec spec;
	unsigned long id;
	kvy_time sent;
	bool hung_up;
	bool is_alone;   /* no other request for its model has been under way of late */
	unsigned starts; /* on engines */
	struct http_request *http;
	struct sim_event hang_up;
	struct sim_request *prev, *next;
	struct sim_request *earlier, *later; /* in check/queues.c */
};

void clients_start(void);
void clients_stop(void);
/* Where no frontend listens, it is not sent, and `done` is not called. */
void clients_send(const struct request_spec *spec);
/* One request to each frontend from each tenant, for each model that a sound engine can give it. */
void clients_probe(void);
/* On every request that is under way. */
void clients_hang_up(void);

/* NULL once it has ended for its client. */
struct sim_request *clients_find(unsigned long id);
/* False, with the oldest, while a request is under way. */
bool clients_are_done(struct error *error);

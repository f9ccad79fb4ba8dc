/* In place of src/http/{server,request}.c: the clients' side of a frontend's API. */
#pragma once

#include "scheduler.h"

/* How a call ended. */
struct api_reply {
	unsigned status; /* 0 when no reply began */
	bool whole;      /* otherwise the connection was refused or dropped */
	const char *body;
	const char *node; /* X-Kvyard-Node, or empty */
};

struct api_call {
	const char *path;
	const char *key;
	const char *body; /* NULL for a GET */
	/* Once, and never before api_send() returns. */
	void (*done)(void *context, const struct api_reply *reply);
	void *context;
	const char *prefer; /* X-Kvyard-Prefer, as a constant; or NULL */
};

/* Copies the call. NULL when nothing listens on the host. The result is valid until `done`. */
struct http_request *api_send(struct sim_host *host, const struct api_call *call);
/* The client leaves. `done` follows. */
void api_hang_up(struct http_request *request);

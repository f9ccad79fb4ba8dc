/* What the server shares with the calls that handlers make on a request. */
#pragma once

#include "http/server.h"

#define MAX_REPLY_HEADERS 24

struct http_server {
	struct loop *loop;
	struct http_handlers handlers;
	struct MHD_Daemon *daemon;
	struct event *ready;
	struct timer *due;
	struct http_request *requests;
	size_t held_bytes;
};

struct http_request {
	struct http_server *server;
	struct MHD_Connection *connection;
	char *method;
	char *path;
	char *body;
	size_t body_size, body_capacity, discarded;
	bool handled;
	void *tag;
	const struct http_error_format *error_format;

	struct http_watcher watcher;
	struct event *hangup;
	bool suspended;
	bool abandoned;

	char *headers[MAX_REPLY_HEADERS][2];
	size_t header_count;
	unsigned status; /* 0 until the reply starts */
	const char *type;
	struct evbuffer *output;
	bool ended;
	struct http_request *prev, *next;
};

/* Has libmicrohttpd look at the request again, if it was waiting for its handler. */
void http_resume(struct http_request *request);
/* Has its connection dropped, and tells its watcher. */
void http_abandon(struct http_request *request);

/* An HTTP/1.1 server on a loop, with streamed replies. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "loop/loop.h"

#define HTTP_MAX_BODY (32 * MIB)
#define HTTP_MAX_CONNECTIONS 8192
/* A streaming handler stops producing above this, until `drained`. */
#define HTTP_BACKLOG_HIGH (256 * KIB)

struct http_request;

struct http_handlers {
	/* Optional. Sees the headers before any of the body is kept, and refuses by replying. */
	void (*admit)(void *context, struct http_request *request);
	/* The request is then valid until it is answered in full or `gone` is called. */
	void (*handle)(void *context, struct http_request *request);
	void *context;
	/* Optional: the last word on each request that `admit` saw. */
	void (*closed)(void *context, struct http_request *request);
	bool secure; /* with the certificate of https_use() */
	/* Optional: bounds the bodies in place of the server. Refuses size more bytes by replying.
	 */
	void (*receive)(void *context, struct http_request *request, size_t size);
};

/* Takes over the listening socket. */
struct http_server *http_server_create(struct loop *loop, int listener,
                                       const struct http_handlers *handlers, struct error *error);
/* Calls `gone` for every open request. Safe on NULL. */
void http_server_destroy(struct http_server *server);

const char *http_method(const struct http_request *request);
/* The host at the other end of the connection, as digits; or "unknown". */
#define HTTP_PEER_SIZE 64
void http_peer(const struct http_request *request, char host[HTTP_PEER_SIZE]);
/* Decoded, without the query or a trailing slash. */
const char *http_path(const struct http_request *request);
const char *http_header(const struct http_request *request, const char *name); /* or NULL */
const char *http_query(const struct http_request *request, const char *name);  /* or NULL */
/* The digest of its bearer token, or else of its X-Api-Key. With neither: false, and that of "". */
bool http_bearer(const struct http_request *request, struct digest *key);
/* For `closed`: the reply's status if it was made whole, or else 0. */
unsigned http_final_status(const struct http_request *request);
/* A place for the handlers' own pointer, NULL at first. */
void **http_tag(struct http_request *request);
/* For the errors of http/reply.h. NULL, as at first, stands for OpenAI's chat completions. */
struct http_error_format;
void http_set_error_format(struct http_request *request, const struct http_error_format *format);
const struct http_error_format *http_error_format_of(const struct http_request *request);
/* Moves the body out, for the caller to free. */
char *http_take_body(struct http_request *request, size_t *size);

struct http_watcher {
	void (*gone)(void *context);    /* the client left, and the request is no longer valid */
	void (*drained)(void *context); /* optional: the backlog is empty */
	void *context;
};

/* Needed by a handler that returns before its answer is whole. Never calls back at once. */
void http_watch(struct http_request *request, const struct http_watcher *watcher);

/* Before the reply starts. */
void http_set_header(struct http_request *request, const char *name, const char *value);
void http_reply(struct http_request *request, unsigned status, const char *type, const void *body,
                size_t size);
void http_stream_begin(struct http_request *request, unsigned status, const char *type);
void http_stream_write(struct http_request *request, const void *data, size_t size);
size_t http_stream_backlog(const struct http_request *request);
void http_stream_end(struct http_request *request);
/* Drops the connection, so that the client cannot take a part of the reply for the whole. */
void http_stream_abort(struct http_request *request);
/*
 * Takes the request from its handler, which hears `gone`. False when it has ended already;
 * otherwise *type is that of the reply, or NULL if none has begun.
 */
bool http_seize(struct http_request *request, const char **type);

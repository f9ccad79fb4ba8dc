#include "fake/http_server.h"
#include "base/digest.h"
#include "base/memory.h"
#include "chance.h"
#include "fake/loop.h"
#include "http/reply.h"
#include "http/server.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

struct http_server {
	struct sim_host *host;
	struct http_handlers handlers;
	struct http_request *requests;
	struct http_server *prev, *next;
};

struct http_request {
	struct http_server *server;
	struct api_call call;
	struct sim_event event; /* its arrival, and then its end */
	char *path, *key, *body;
	const char *method;
	void *tag;
	const struct http_error_format *error_format;
	struct http_watcher watcher;
	bool admitted, ended, abandoned;

	unsigned status;
	char *type, *output;
	size_t output_size;
	char node[64];
	struct http_request *prev, *next;
};

static struct http_server *servers;

static void close_request(void *context)
{
	struct http_request *request = context;
	struct http_server *server = request->server;
	struct http_watcher watcher = request->watcher;
	const struct api_reply reply = {request->status, request->ended,
	                                request->output ? request->output : "", request->node};

	request->watcher = (struct http_watcher){0};
	request->abandoned = true;
	if (watcher.gone)
		watcher.gone(watcher.context);
	if (request->admitted && server->handlers.closed)
		server->handlers.closed(server->handlers.context, request);
	sim_cancel(&request->event);
	DL_DELETE(server->requests, request);
	request->call.done(request->call.context, &reply);
	free(request->path);
	free(request->key);
	free(request->body);
	free(request->type);
	free(request->output);
	free(request);
}

static void close_soon(struct http_request *request)
{
	request->event.task = close_request;
	sim_schedule(&request->event, chance_between(10 * MICROSECOND, 500 * MICROSECOND));
}

static void arrive(void *context)
{
	struct http_request *request = context;
	const struct http_handlers *handlers = &request->server->handlers;

	request->admitted = true;
	if (handlers->admit)
		handlers->admit(handlers->context, request);
	if (!request->status && *request->body && handlers->receive)
		handlers->receive(handlers->context, request, strlen(request->body));
	if (!request->status)
		handlers->handle(handlers->context, request);
}

struct http_request *api_send(struct sim_host *host, const struct api_call *call)
{
	struct http_server *server;

	DL_SEARCH_SCALAR(servers, server, host, host);
	if (!server)
		return NULL;
	struct http_request *request = xmalloc(sizeof(*request));

	*request = (struct http_request){.server = server,
	                                 .call = *call,
	                                 .event = {host, arrive, .context = request},
	                                 .path = xstrdup(call->path),
	                                 .key = xstrdup(call->key),
	                                 .body = xstrdup(call->body ? call->body : ""),
	                                 .method = call->body ? "POST" : "GET"};
	DL_APPEND(server->requests, request);
	sim_schedule(&request->event, 200 * MICROSECOND);
	return request;
}

void api_hang_up(struct http_request *request)
{
	close_soon(request);
}

struct http_server *http_server_create(struct loop *loop, UNUSED int listener,
                                       const struct http_handlers *handlers,
                                       UNUSED struct error *error)
{
	struct http_server *server = xmalloc(sizeof(*server));

	*server = (struct http_server){.host = loop->host, .handlers = *handlers};
	DL_APPEND(servers, server);
	return server;
}

void http_server_destroy(struct http_server *server)
{
	if (!server)
		return;
	DL_DELETE(servers, server);
	while (server->requests)
		close_request(server->requests); // NOLINT(clang-analyzer-unix.Malloc): it unlinks
	free(server);
}

const char *http_method(const struct http_request *request)
{
	return request->method;
}

void http_peer(UNUSED const struct http_request *request, char host[HTTP_PEER_SIZE])
{
	snprintf(host, HTTP_PEER_SIZE, "unknown");
}

const char *http_path(const struct http_request *request)
{
	return request->path;
}

const char *http_header(const struct http_request *request, const char *name)
{
	if (strcasecmp(name, "X-Kvyard-Prefer") == 0)
		return request->call.prefer;
	return strcasecmp(name, "Content-Type") == 0 ? HTTP_JSON : NULL;
}

const char *http_query(UNUSED const struct http_request *request, UNUSED const char *name)
{
	return NULL;
}

bool http_bearer(const struct http_request *request, struct digest *key)
{
	*key = digest_of(request->key, strlen(request->key));
	return *request->key;
}

unsigned http_final_status(const struct http_request *request)
{
	return request->ended ? request->status : 0;
}

void **http_tag(struct http_request *request)
{
	return &request->tag;
}

void http_set_error_format(struct http_request *request, const struct http_error_format *format)
{
	request->error_format = format;
}

const struct http_error_format *http_error_format_of(const struct http_request *request)
{
	return request->error_format;
}

char *http_take_body(struct http_request *request, size_t *size)
{
	char *body = request->body ? request->body : xstrdup("");

	*size = strlen(body);
	request->body = NULL;
	return body;
}

void http_watch(struct http_request *request, const struct http_watcher *watcher)
{
	request->watcher = *watcher;
}

void http_set_header(struct http_request *request, const char *name, const char *value)
{
	assert(!request->status);
	if (strcasecmp(name, "X-Kvyard-Node") == 0)
		snprintf(request->node, sizeof(request->node), "%s", value);
}

void http_reply(struct http_request *request, unsigned status, const char *type, const void *body,
                size_t size)
{
	http_stream_begin(request, status, type);
	http_stream_write(request, body, size);
	http_stream_end(request);
}

void http_stream_begin(struct http_request *request, unsigned status, const char *type)
{
	assert(!request->status);
	request->status = status;
	request->type = xstrdup(type);
}

void http_stream_write(struct http_request *request, const void *data, size_t size)
{
	assert(request->status && !request->ended);
	request->output = xreallocarray(request->output, request->output_size + size + 1, 1);
	memcpy(request->output + request->output_size, data, size);
	request->output_size += size;
	request->output[request->output_size] = '\0';
}

size_t http_stream_backlog(UNUSED const struct http_request *request)
{
	return 0;
}

void http_stream_end(struct http_request *request)
{
	assert(request->status && !request->ended);
	request->watcher = (struct http_watcher){0};
	request->ended = !request->server->host->crashed;
	close_soon(request);
}

void http_stream_abort(struct http_request *request)
{
	request->watcher = (struct http_watcher){0};
	request->abandoned = true;
	close_soon(request);
}

bool http_seize(struct http_request *request, const char **type)
{
	struct http_watcher watcher = request->watcher;

	if (request->ended || request->abandoned)
		return false;
	*type = request->type;
	request->watcher = (struct http_watcher){0};
	if (watcher.gone)
		watcher.gone(watcher.context);
	return true;
}

/* What a handler reads of a request, and writes to its reply. */
#include "http/internal.h"

#include <event2/buffer.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

const char *http_method(const struct http_request *request)
{
	return request->method;
}

void http_peer(const struct http_request *request, char host[HTTP_PEER_SIZE])
{
	const union MHD_ConnectionInfo *info =
		MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS);
	const struct sockaddr *address = info ? info->client_addr : NULL;

	if (!address || getnameinfo(address,
	                            address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6)
	                                                           : sizeof(struct sockaddr_in),
	                            host, HTTP_PEER_SIZE, NULL, 0, NI_NUMERICHOST) != 0)
		snprintf(host, HTTP_PEER_SIZE, "unknown");
}

const char *http_path(const struct http_request *request)
{
	return request->path;
}

const char *http_header(const struct http_request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *http_query(const struct http_request *request, const char *name)
{
	return MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

bool http_bearer(const struct http_request *request, struct digest *key)
{
	const char *header = http_header(request, "Authorization");
	const char *api_key = http_header(request, "X-Api-Key");
	char token[256] = "";

	if (header && strncasecmp(header, "Bearer ", strlen("Bearer ")) == 0)
		sscanf(header + strlen("Bearer "), "%255s", token);
	if (!*token && api_key)
		sscanf(api_key, "%255s", token);
	*key = digest_of(token, strlen(token));
	return *token != '\0';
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

	*size = request->body_size;
	request->server->held_bytes -= request->body_size;
	request->body = NULL;
	request->body_size = 0;
	request->body_capacity = 0;
	return body;
}

void http_watch(struct http_request *request, const struct http_watcher *watcher)
{
	request->watcher = *watcher;
}

void http_set_header(struct http_request *request, const char *name, const char *value)
{
	if (request->header_count == MAX_REPLY_HEADERS)
		abort();
	request->headers[request->header_count][0] = xstrdup(name);
	request->headers[request->header_count++][1] = xstrdup(value);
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
	request->status = status;
	http_set_header(request, "Content-Type", type);
	request->type = request->headers[request->header_count - 1][1];
	http_set_header(request, "Cache-Control", "no-store");
	/* Otherwise nginx holds a stream back until its buffer is full. */
	if (strstr(type, "text/event-stream") || strstr(type, "ndjson"))
		http_set_header(request, "X-Accel-Buffering", "no");
	http_resume(request);
}

void http_stream_write(struct http_request *request, const void *data, size_t size)
{
	evbuffer_add(request->output, data, size);
	http_resume(request);
}

size_t http_stream_backlog(const struct http_request *request)
{
	return evbuffer_get_length(request->output);
}

void http_stream_end(struct http_request *request)
{
	request->watcher = (struct http_watcher){0};
	request->ended = true;
	http_resume(request);
}

void http_stream_abort(struct http_request *request)
{
	request->watcher = (struct http_watcher){0};
	http_abandon(request);
}

bool http_seize(struct http_request *request, const char **type)
{
	struct http_watcher watcher = request->watcher;
	size_t size;

	if (request->ended || request->abandoned)
		return false;
	*type = request->type;
	/* An upload that has stalled would keep its memory. */
	free(http_take_body(request, &size));
	request->watcher = (struct http_watcher){0};
	if (watcher.gone)
		watcher.gone(watcher.context);
	return true;
}

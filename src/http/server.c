/* Runs libmicrohttpd on the loop, and takes each request from its headers to its end. */
#include "http/server.h"
#include "http/https.h"
#include "http/internal.h"
#include "http/reply.h"

#include <event2/buffer.h>
#include <microhttpd.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#define IDLE_SECONDS 120U           /* applies to a client's silence, never to a handler's */
#define MAX_HELD_BYTES (1024 * MIB) /* of all the bodies being received */
#define MAX_DISCARDED (1024 * MIB)  /* of a refused body, read so that the client sees the reply */
#define HANGUP_CHECK_MICROSECONDS 100000
#define UNWATCHED_MICROSECONDS 10000 /* a shorter wait is not worth two calls to epoll */
#define OUTPUT_BLOCK (32 * KIB)

static void run(void *context)
{
	struct http_server *server = context;
	MHD_UNSIGNED_LONG_LONG wait_ms;

	timer_stop(server->due);
	MHD_run(server->daemon);
	if (MHD_get_timeout(server->daemon, &wait_ms) == MHD_YES &&
	    wait_ms < IDLE_SECONDS * 1000ULL)
		timer_once(server->due, (kvy_duration)wait_ms * MILLISECOND);
	else
		timer_once(server->due, IDLE_SECONDS * SECOND);
}

static void on_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *server)
{
	run(server);
}

void http_resume(struct http_request *request)
{
	if (!request->suspended)
		return;
	request->suspended = false;
	event_del(request->hangup);
	MHD_resume_connection(request->connection);
	event_active(request->server->ready, EV_READ, 0);
}

void http_abandon(struct http_request *request)
{
	struct http_watcher watcher = request->watcher;

	request->watcher = (struct http_watcher){0};
	request->abandoned = true;
	http_resume(request);
	if (watcher.gone)
		watcher.gone(watcher.context);
}

static void on_hangup(evutil_socket_t fd, UNUSED short what, void *context)
{
	struct http_request *request = context;
	struct pollfd socket = {.fd = fd, .events = POLLRDHUP};

	/* Unread bytes, such as TLS's goodbye, keep it readable: after those, look now and then. */
	if (poll(&socket, 1, 0) > 0) {
		http_abandon(request);
		return;
	}
	event_assign(request->hangup, loop_base(request->server->loop), fd, 0, on_hangup, request);
	event_add(request->hangup, &(struct timeval){.tv_usec = HANGUP_CHECK_MICROSECONDS});
}

static void watch_hangup(evutil_socket_t fd, UNUSED short what, void *context)
{
	struct http_request *request = context;

	event_assign(request->hangup, loop_base(request->server->loop), fd, EV_READ, on_hangup,
	             request);
	event_add(request->hangup, NULL);
}

/* libmicrohttpd ignores the socket of a suspended connection, so watch it here. */
static void suspend(struct http_request *request)
{
	if (!request->hangup) {
		int fd = MHD_get_connection_info(request->connection,
		                                 MHD_CONNECTION_INFO_CONNECTION_FD)
		                 ->connect_fd;

		request->hangup = event_new(loop_base(request->server->loop), fd, EV_READ,
		                            on_hangup, request);
	}
	event_assign(request->hangup, loop_base(request->server->loop),
	             event_get_fd(request->hangup), 0, watch_hangup, request);
	event_add(request->hangup, &(struct timeval){.tv_usec = UNWATCHED_MICROSECONDS});
	request->suspended = true;
	MHD_suspend_connection(request->connection);
}

static ssize_t read_output(void *context, UNUSED uint64_t position, char *buffer, size_t capacity)
{
	struct http_request *request = context;

	if (request->abandoned)
		return MHD_CONTENT_READER_END_WITH_ERROR;
	if (evbuffer_get_length(request->output) == 0 && request->watcher.drained)
		request->watcher.drained(request->watcher.context);
	int count = evbuffer_remove(request->output, buffer, capacity);
	if (count > 0)
		return count;
	if (request->ended)
		return MHD_CONTENT_READER_END_OF_STREAM;
	suspend(request);
	return 0;
}

static struct MHD_Response *create_response(struct http_request *request)
{
	uint64_t size = request->ended ? evbuffer_get_length(request->output) : MHD_SIZE_UNKNOWN;

	/* From a buffer, the head and the body leave in one packet. */
	if (size <= OUTPUT_BLOCK)
		return MHD_create_response_from_buffer(size, evbuffer_pullup(request->output, -1),
		                                       MHD_RESPMEM_MUST_COPY);
	return MHD_create_response_from_callback(size, OUTPUT_BLOCK, read_output, request, NULL);
}

static enum MHD_Result queue_reply(struct http_request *request)
{
	struct MHD_Response *response = create_response(request);

	if (!response)
		return MHD_NO;
	for (size_t i = 0; i < request->header_count; i++)
		MHD_add_response_header(response, request->headers[i][0], request->headers[i][1]);
	enum MHD_Result result = MHD_queue_response(request->connection, request->status, response);
	MHD_destroy_response(response);
	return result;
}

static void drop_body(struct http_request *request)
{
	size_t size;

	free(http_take_body(request, &size));
}

static void refuse_size(struct http_request *request)
{
	http_reply_error(request, 413, "request_too_large", NULL,
	                 "the request body is larger than the limit of %d MiB",
	                 (int)(HTTP_MAX_BODY / MIB));
}

static enum MHD_Result begin(struct http_server *server, struct MHD_Connection *connection,
                             const char *url, const char *method, void **slot)
{
	struct http_request *request = xcalloc(1, sizeof(*request));

	*slot = request;
	request->server = server;
	request->connection = connection;
	request->method = xstrdup(method);
	request->path = xstrdup(url);
	request->output = evbuffer_new();
	DL_APPEND(server->requests, request);
	for (size_t end = strlen(url); end > 1 && url[end - 1] == '/'; end--)
		request->path[end - 1] = '\0';

	const char *declared = http_header(request, "Content-Length");
	uint64_t size = declared ? strtoull(declared, NULL, 10) : 0;
	if (server->handlers.admit)
		server->handlers.admit(server->handlers.context, request);
	if (!request->status && size > HTTP_MAX_BODY)
		refuse_size(request);
	if (request->status && (size > MAX_DISCARDED || http_header(request, "Expect")))
		return queue_reply(request);
	return MHD_YES;
}

static enum MHD_Result receive(struct http_request *request, const char *data, size_t size)
{
	const struct http_handlers *handlers = &request->server->handlers;
	size_t needed = request->body_size + size;

	if (!request->status && needed > HTTP_MAX_BODY)
		refuse_size(request);
	if (!request->status && handlers->receive)
		handlers->receive(handlers->context, request, size);
	else if (!request->status && request->server->held_bytes + size > MAX_HELD_BYTES)
		http_reply_error(request, 503, "overloaded", NULL,
		                 "too many large uploads at once; retry");
	if (request->status) {
		drop_body(request);
		request->discarded += size;
		return request->discarded > MAX_DISCARDED ? MHD_NO : MHD_YES;
	}
	if (needed > request->body_capacity) {
		request->body_capacity = 2 * needed;
		request->body = xreallocarray(request->body, request->body_capacity, 1);
	}
	memcpy(request->body + request->body_size, data, size);
	request->body_size = needed;
	request->server->held_bytes += size;
	return MHD_YES;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *url,
                                  const char *method, UNUSED const char *version, const char *data,
                                  size_t *size, void **slot)
{
	struct http_server *server = context;
	struct http_request *request = *slot;
	size_t received = *size;

	if (!request)
		return begin(server, connection, url, method, slot);
	*size = 0;
	if (received > 0)
		return receive(request, data, received);
	if (request->abandoned)
		return MHD_NO;
	if (!request->status && !request->handled) {
		request->handled = true;
		server->handlers.handle(server->handlers.context, request);
	}
	if (request->status)
		return queue_reply(request);
	suspend(request);
	return MHD_YES;
}

static void on_completed(void *context, UNUSED struct MHD_Connection *connection, void **slot,
                         UNUSED enum MHD_RequestTerminationCode code)
{
	struct http_server *server = context;
	struct http_request *request = *slot;

	if (!request)
		return;
	http_abandon(request);
	if (server->handlers.closed)
		server->handlers.closed(server->handlers.context, request);
	drop_body(request);
	DL_DELETE(server->requests, request);
	if (request->hangup)
		event_free(request->hangup);
	for (size_t i = 0; i < request->header_count; i++) {
		free(request->headers[i][0]);
		free(request->headers[i][1]);
	}
	evbuffer_free(request->output);
	free(request->method);
	free(request->path);
	free(request);
	*slot = NULL;
}

struct http_server *http_server_create(struct loop *loop, int listener,
                                       const struct http_handlers *handlers, struct error *error)
{
	struct http_server *server = xcalloc(1, sizeof(*server));

	server->loop = loop;
	server->handlers = *handlers;
	server->daemon = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (handlers->secure ? MHD_USE_TLS : 0), 0,
		NULL, NULL, on_request, server, MHD_OPTION_LISTEN_SOCKET, listener,
		MHD_OPTION_NOTIFY_COMPLETED, on_completed, server, MHD_OPTION_CONNECTION_TIMEOUT,
		IDLE_SECONDS, MHD_OPTION_CONNECTION_LIMIT, (unsigned)HTTP_MAX_CONNECTIONS,
		MHD_OPTION_ARRAY,
		handlers->secure ? https_options()
				 : &(struct MHD_OptionItem){MHD_OPTION_END, 0, NULL},
		MHD_OPTION_END);
	if (!server->daemon) {
		error_format(error, "cannot start the HTTP server: %m");
		free(server);
		return NULL;
	}
	int epoll = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
	server->ready = event_new(loop_base(loop), epoll, EV_READ | EV_PERSIST, on_ready, server);
	event_add(server->ready, NULL);
	server->due = timer_new(loop, run, server);
	timer_once(server->due, 0);
	return server;
}

void http_server_destroy(struct http_server *server)
{
	struct http_request *request;

	if (!server)
		return;
	DL_FOREACH (server->requests, request)
		http_abandon(request);
	event_free(server->ready);
	MHD_stop_daemon(server->daemon);
	timer_free(server->due);
	free(server);
}

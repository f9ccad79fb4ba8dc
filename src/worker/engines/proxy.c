#include "worker/engines/proxy.h"
#include "base/message.h"
#include "http/reply.h"

#include <string.h>
#include <utlist.h>

struct proxy {
	struct proxies *proxies;
	struct engine_address address;
	Kvy__InferRequest *request;
	struct stream *stream;
	struct http_call *call;
	char grant[GRANT_SIZE];
	struct proxy *prev, *next;
};

static void destroy(struct proxy *proxy)
{
	struct proxies *proxies = proxy->proxies;

	/* Closing the connection is what stops the engine's generation. */
	http_call_cancel(proxy->call);
	if (*proxy->grant)
		block_service_end_grant(proxies->host->blocks, proxy->grant);
	DL_DELETE(proxies->list, proxy);
	message_free(proxy->request);
	free(proxy);
	if (!proxies->list)
		proxies->idle(proxies->context);
}

static void on_head(void *context, unsigned status, const char *type)
{
	struct proxy *proxy = context;
	Kvy__InferHead head = KVY__INFER_HEAD__INIT;

	head.status = status;
	head.content_type = (char *)type;
	stream_send_message(proxy->stream, &head);
}

static void on_data(void *context, const char *data, size_t size)
{
	struct proxy *proxy = context;
	const struct replica_host *host = proxy->proxies->host;

	/* A client may ask again on reading this: let the directory know the new blocks first. */
	host->answered(host->context);
	stream_send(proxy->stream, data, size);
	if (stream_backlog(proxy->stream) > STREAM_BACKLOG_HIGH)
		http_call_pause(proxy->call, true);
}

static void on_end(void *context, UNUSED unsigned status, const char *failure)
{
	struct proxy *proxy = context;
	char *error = failure ? xformat("its engine stopped answering (%s)", failure) : NULL;

	proxy->call = NULL;
	stream_end(proxy->stream, error);
	free(error);
	destroy(proxy);
}

static void on_body(void *context, void *body, size_t size)
{
	struct proxy *proxy = context;
	const Kvy__InferRequest *request = proxy->request;
	const char *socket = proxy->address.unix_socket;
	char *url = xformat("%s%s", proxy->address.url, request->path);
	char *headers[3] = {0};

	/* Without a grant the engine answers all the same, with no cache. */
	if (!proxy->call &&
	    block_service_grant(proxy->proxies->host->blocks, request->tenant_id.data,
	                        request->domain, proxy->grant)) {
		headers[0] = xformat(HEADER_GRANT ": %s", proxy->grant);
		headers[1] =
			*request->domain ? xformat(HEADER_DOMAIN ": %s", request->domain) : NULL;
	}
	const struct http_call_spec spec = {
		.url = url,
		.unix_socket = *socket ? socket : NULL,
		.headers = (const char *const *)headers,
		.body = body,
		.body_size = size,
		.head = on_head,
		.data = on_data,
		.end = on_end,
		.context = proxy,
	};
	if (!proxy->call)
		proxy->call = http_call_start(proxy->proxies->http, &spec);
	free(headers[0]);
	free(headers[1]);
	free(url);
	free(body);
}

static void on_drained(void *context)
{
	struct proxy *proxy = context;

	if (proxy->call)
		http_call_pause(proxy->call, false);
}

static void on_ended(void *proxy, UNUSED enum stream_result result, UNUSED const char *error)
{
	destroy(proxy);
}

void proxy_start(struct proxies *proxies, const struct engine_address *address,
                 struct stream *stream, const Kvy__InferRequest *request)
{
	static const struct stream_handlers handlers = {on_body, on_drained, on_ended};

	if (request->tenant_id.len != TENANT_ID_SIZE || request->path[0] != '/' ||
	    strpbrk(request->domain, "\r\n")) {
		stream_end(stream, "the request is malformed");
		return;
	}
	struct proxy *proxy = xmalloc(sizeof(*proxy));
	*proxy = (struct proxy){.proxies = proxies,
	                        .address = *address,
	                        .request = message_clone(request),
	                        .stream = stream};
	DL_APPEND(proxies->list, proxy);
	stream_accept(stream, &handlers, proxy);
}

#include "worker/engines/proxy.h"
#include "base/log.h"
#include "base/message.h"
#include "http/reply.h"

#include <string.h>
#include <utlist.h>

struct proxy_request {
	struct proxies *proxies;
	const struct launch *engine;
	Kvy__InferRequest *request;
	struct stream *stream;
	struct http_call *call;
	bool waiting;
	kvy_time started;
	unsigned status; /* 0 until the engine answers */
	char grant[GRANT_SIZE];
	struct active_prompt prompt;
	struct proxy_request *prev, *next;
};

static void set_waiting(struct proxy_request *proxy, bool waiting)
{
	proxy->proxies->traffic.waiting += waiting - proxy->waiting;
	proxy->waiting = waiting;
}

/* failure is NULL for a reply that was passed on whole. */
static void report(const struct proxy_request *proxy, const char *failure)
{
	const struct log_field fields[] = {
		{"request_id", .text = proxy->request->request_id},
		{"status", .number = proxy->status ? (int64_t)proxy->status : -1},
		{"model", .text = proxy->proxies->model},
		{"duration_ms", .number = (clock_now() - proxy->started) / MILLISECOND},
		{"cause", .text = failure ? failure : ""},
		{0},
	};

	log_line(false, fields, failure ? "request cut short" : "request served");
}

static void destroy(struct proxy_request *proxy, const char *failure)
{
	struct proxies *proxies = proxy->proxies;

	report(proxy, failure);
	/* Closing the connection is what stops the engine's generation. */
	http_call_cancel(proxy->call);
	if (*proxy->grant)
		block_service_end_grant(proxies->host->blocks, proxy->grant);
	if (proxy->prompt.recompute)
		worker_directory_end_prompt(proxies->host->directory, &proxy->prompt);
	set_waiting(proxy, false);
	DL_DELETE(proxies->list, proxy);
	proxies->count--;
	engine_stats_count(&proxies->stats, proxies->count, 0);
	message_free(proxy->request);
	free(proxy);
}

static void finish(struct proxy_request *proxy, const char *failure)
{
	struct proxies *proxies = proxy->proxies;

	destroy(proxy, failure);
	proxies->counted(proxies->context);
}

static void on_head(void *context, unsigned status, const char *type)
{
	struct proxy_request *proxy = context;
	char *told = proxy->engine->unix_socket
	                     ? (char *)http_call_header(proxy->call, HEADER_PREFILL)
	                     : NULL;
	Kvy__InferHead head = KVY__INFER_HEAD__INIT;
	Kvy__Prefill prefill = KVY__PREFILL__INIT;

	if (told) {
		prefill.prompt_tokens = (uint32_t)strtoul(told, &told, 10);
		prefill.cached_tokens = (uint32_t)strtoul(told, &told, 10);
		prefill.age_ns = strtoull(told, NULL, 10);
		head.prefill = &prefill;
	}
	head.status = proxy->status = status;
	head.content_type = (char *)type;
	stream_send_message(proxy->stream, &head);
}

static void on_data(void *context, const char *data, size_t size)
{
	struct proxy_request *proxy = context;
	const struct replica_host *host = proxy->proxies->host;

	/* A client may ask again on reading this: let the directory know the new blocks first. */
	block_events_flush(host->directory->events);
	proxy->proxies->traffic.pieces++;
	stream_send(proxy->stream, data, size);
	if (stream_backlog(proxy->stream) > STREAM_BACKLOG_HIGH) {
		set_waiting(proxy, false);
		http_call_pause(proxy->call, true);
	}
}

static void on_end(void *context, UNUSED unsigned status, const char *failure)
{
	struct proxy_request *proxy = context;
	char *error = failure ? xformat("its engine stopped answering (%s)", failure) : NULL;

	proxy->call = NULL;
	stream_end(proxy->stream, error);
	finish(proxy, error);
	free(error);
}

static void announce_prompt(struct proxy_request *proxy)
{
	const Kvy__InferRequest *request = proxy->request;
	struct worker_directory *directory = proxy->proxies->host->directory;
	struct active_prompt *prompt = &proxy->prompt;

	prompt->hashes = (struct prompt_hashes){request->marks, request->mark_ends,
	                                        request->n_marks, request->text_bytes};
	if (!proxy->engine->unix_socket) {
		worker_directory_remember(directory, &prompt->hashes);
	} else if (*proxy->grant) {
		prompt->grant = digest_of(proxy->grant, strlen(proxy->grant));
		prompt->recompute = &proxy->proxies->stats.recompute;
		prompt->load = &proxy->proxies->stats.load;
		worker_directory_begin_prompt(directory, prompt);
	}
}

static void call_engine(struct proxy_request *proxy, const void *body, size_t size)
{
	const Kvy__InferRequest *request = proxy->request;
	const struct launch *engine = proxy->engine;
	char *url = xformat("%s%s", engine->url, request->path);
	struct words headers = {0};

	if (engine->authorization)
		words_add(&headers, xstrdup(engine->authorization));
	/* Without a grant an engine answers all the same, with no cache. */
	if (engine->unix_socket &&
	    block_service_grant(proxy->proxies->host->blocks, request->tenant_id.data,
	                        request->domain, proxy->grant)) {
		words_add(&headers, xformat(HEADER_GRANT ": %s", proxy->grant));
		if (*request->domain)
			words_add(&headers, xformat(HEADER_DOMAIN ": %s", request->domain));
	}
	if (connector_wants_grant(&engine->connector, request) &&
	    block_service_grant(proxy->proxies->host->blocks, request->tenant_id.data,
	                        request->connector_domain, proxy->grant))
		words_add(&headers, xformat(HEADER_CONNECTOR_GRANT ": %s", proxy->grant));
	const struct http_call_spec spec = {
		.url = url,
		.unix_socket = engine->unix_socket,
		.headers = (const char *const *)headers.items,
		.body = body,
		.body_size = size,
		.body_type = *request->content_type ? request->content_type : NULL,
		.head = on_head,
		.data = on_data,
		.end = on_end,
		.context = proxy,
	};
	announce_prompt(proxy);
	proxy->call = http_call_start(proxy->proxies->http, &spec);
	set_waiting(proxy, true);
	words_finish(&headers);
	free(url);
}

static void on_body(void *context, void *body, size_t size)
{
	struct proxy_request *proxy = context;

	body = connector_seal_body(&proxy->engine->connector, proxy->request, body, &size);
	if (!proxy->call)
		call_engine(proxy, body, size);
	free(body);
}

static void on_drained(void *context)
{
	struct proxy_request *proxy = context;

	if (!proxy->call)
		return;
	set_waiting(proxy, true);
	http_call_pause(proxy->call, false);
}

static void on_ended(void *proxy, UNUSED enum stream_result result, const char *error)
{
	finish(proxy, error ? error : "the frontend ended it");
}

void proxy_start(struct proxies *proxies, const struct launch *engine, struct stream *stream,
                 const Kvy__InferRequest *request)
{
	static const struct stream_handlers handlers = {on_body, on_drained, on_ended};

	if (request->tenant_id.len != TENANT_ID_SIZE || request->path[0] != '/' ||
	    request->n_marks != request->n_mark_ends || strpbrk(request->domain, "\r\n") ||
	    strpbrk(request->content_type, "\r\n")) {
		stream_end(stream, "the request is malformed");
		return;
	}
	struct proxy_request *proxy = xmalloc(sizeof(*proxy));
	*proxy = (struct proxy_request){.proxies = proxies,
	                                .engine = engine,
	                                .request = message_clone(request),
	                                .started = clock_now(),
	                                .stream = stream};
	DL_APPEND(proxies->list, proxy);
	proxies->count++;
	engine_stats_count(&proxies->stats, proxies->count, duration_of_ms(request->prefill_ms));
	stream_accept(stream, &handlers, proxy);
	proxies->counted(proxies->context);
}

void proxies_abort(struct proxies *proxies, const char *why)
{
	struct proxy_request *proxy, *next;

	DL_FOREACH_SAFE (proxies->list, proxy, next) {
		stream_end(proxy->stream, why);
		destroy(proxy, why);
	}
}

#include "worker/engines/proxy.h"
#include "base/descriptors.h"
#include "base/log.h"
#include "base/message.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

/* A dead server refuses a connection at once, so one that is merely slow is alive. */
#define CONFIRM_TIMEOUT (250 * MILLISECOND)
#define LAST_EVENT "data: [DONE]\n\n"
#define TAIL_SIZE (sizeof(LAST_EVENT) - 1)

struct proxy_request {
	struct proxies *proxies;
	const struct launch *engine;
	Kvy__InferRequest *request;
	struct stream *stream;
	struct http_call *call;
	bool waiting;
	kvy_time started;
	unsigned status;      /* 0 until the engine answers */
	bool ends_at_close;   /* the reply has no length and no chunks */
	char tail[TAIL_SIZE]; /* its last bytes */
	struct timer *confirm_timer;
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
	timer_free(proxy->confirm_timer);
	if (*proxy->grant)
		block_service_end_grant(proxies->host->blocks, proxy->grant);
	if (proxy->prompt.recompute)
		worker_directory_end_prompt(proxies->host->directory, &proxy->prompt);
	set_waiting(proxy, false);
	DL_DELETE(proxies->list, proxy);
	proxies->count--;
	engine_stats_count(&proxies->stats, proxies->count, 0, clock_now());
	message_free(proxy->request);
	free(proxy);
}

static void finish(struct proxy_request *proxy, const char *failure)
{
	struct proxies *proxies = proxy->proxies;

	destroy(proxy, failure);
	proxies->counted(proxies->context);
}

static bool ends_at_close(const struct proxy_request *proxy)
{
	/* TLS marks its own end, and so does HTTP/2, which has neither header. */
	return strncasecmp(proxy->engine->url, "https:", strlen("https:")) != 0 &&
	       !http_call_header(proxy->call, "Content-Length") &&
	       !http_call_header(proxy->call, "Transfer-Encoding");
}

static void on_head(void *context, unsigned status, const char *type)
{
	struct proxy_request *proxy = context;
	const struct engine_ops *ops = proxy->engine->ops;
	Kvy__InferHead head = KVY__INFER_HEAD__INIT;
	Kvy__Prefill prefill = KVY__PREFILL__INIT;

	if (ops->read_prefill && ops->read_prefill(proxy->call, &prefill))
		head.prefill = &prefill;
	proxy->ends_at_close = ends_at_close(proxy);
	head.status = proxy->status = status;
	head.content_type = (char *)type;
	const char *retry_after = http_call_header(proxy->call, "Retry-After");
	if (retry_after)
		head.retry_after = (char *)retry_after;
	stream_send_message(proxy->stream, &head);
}

static void keep_tail(struct proxy_request *proxy, const char *data, size_t size)
{
	size_t taken = MIN(size, TAIL_SIZE);

	memmove(proxy->tail, proxy->tail + taken, TAIL_SIZE - taken);
	memcpy(proxy->tail + TAIL_SIZE - taken, data + size - taken, taken);
}

static void on_data(void *context, const char *data, size_t size)
{
	struct proxy_request *proxy = context;
	const struct replica_host *host = proxy->proxies->host;

	/* A client may ask again on reading this: let the directory know the new blocks first. */
	block_events_flush(host->directory->events);
	proxy->proxies->traffic.pieces++;
	keep_tail(proxy, data, size);
	stream_send(proxy->stream, data, size);
	if (stream_backlog(proxy->stream) > STREAM_BACKLOG_HIGH) {
		set_waiting(proxy, false);
		http_call_pause(proxy->call, true);
	}
}

static void end_reply(struct proxy_request *proxy, const char *failure)
{
	struct error error;

	/* With no descriptor left, the engine was never reached. */
	if (failure && (proxy->status || descriptors_available(0, &error)))
		error_format(&error, "its engine stopped answering (%s)", failure);
	stream_end(proxy->stream, failure ? error.message : NULL);
	finish(proxy, failure ? error.message : NULL);
}

static void on_confirmed(void *context, unsigned status, const char *failure)
{
	struct proxy_request *proxy = context;

	proxy->call = NULL;
	end_reply(proxy, failure && !status ? "it went away in the middle of a reply" : NULL);
}

static void on_confirm_timeout(void *proxy)
{
	end_reply(proxy, NULL);
}

/* An engine that dies closes its connections too: the reply is whole only if it is still there. */
static void confirm_end(struct proxy_request *proxy)
{
	const struct http_call_spec spec = {.end = on_confirmed, .context = proxy};
	struct proxies *proxies = proxy->proxies;

	proxy->call = launch_call(proxy->engine, proxies->http, proxy->engine->ready_path, spec);
	proxy->confirm_timer = timer_new(proxies->host->loop, on_confirm_timeout, proxy);
	timer_once(proxy->confirm_timer, CONFIRM_TIMEOUT);
}

static void on_end(void *context, UNUSED unsigned status, const char *failure)
{
	struct proxy_request *proxy = context;

	proxy->call = NULL;
	if (!failure && proxy->ends_at_close && memcmp(proxy->tail, LAST_EVENT, TAIL_SIZE) != 0)
		confirm_end(proxy);
	else
		end_reply(proxy, failure);
}

static void announce_prompt(struct proxy_request *proxy)
{
	const Kvy__InferRequest *request = proxy->request;
	struct worker_directory *directory = proxy->proxies->host->directory;
	struct active_prompt *prompt = &proxy->prompt;

	prompt->hashes = (struct prompt_hashes){request->marks, request->mark_ends,
	                                        request->n_marks, request->text_bytes};
	if (!proxy->engine->ops->looks_up_prompts) {
		worker_directory_remember(directory, &prompt->hashes);
	} else if (*proxy->grant) {
		prompt->grant = digest_of(proxy->grant, strlen(proxy->grant));
		prompt->recompute = &proxy->proxies->stats.recompute;
		prompt->load = &proxy->proxies->stats.load;
		worker_directory_begin_prompt(directory, prompt);
	}
}

static void call_engine(struct proxy_request *proxy, struct engine_request *request)
{
	const Kvy__InferRequest *message = proxy->request;
	const struct launch *engine = proxy->engine;

	if (engine->ops->prepare_request)
		engine->ops->prepare_request(engine, request);
	const struct http_call_spec spec = {
		.headers = (const char *const *)request->headers.items,
		.body = request->body,
		.body_size = request->body_size,
		.body_type = *message->content_type ? message->content_type : NULL,
		.head = on_head,
		.data = on_data,
		.end = on_end,
		.context = proxy,
	};
	announce_prompt(proxy);
	proxy->call = launch_call(engine, proxy->proxies->http, message->path, spec);
	set_waiting(proxy, true);
}

static void on_body(void *context, void *body, size_t size)
{
	struct proxy_request *proxy = context;
	struct engine_request request = {
		.message = proxy->request,
		.blocks = proxy->proxies->host->blocks,
		.body = body,
		.body_size = size,
		.grant = proxy->grant,
	};

	if (!proxy->call)
		call_engine(proxy, &request);
	words_finish(&request.headers);
	free(request.body);
}

static void on_drained(void *context)
{
	struct proxy_request *proxy = context;

	if (!proxy->call || proxy->confirm_timer)
		return;
	set_waiting(proxy, true);
	http_call_pause(proxy->call, false);
}

static void on_ended(void *proxy, UNUSED enum stream_result result, const char *error)
{
	finish(proxy, error ? error : "the frontend ended it");
}

void proxy_start(struct proxies *proxies, const struct launch *engine, struct stream *stream,
                 Kvy__InferRequest *request)
{
	static const struct stream_handlers handlers = {on_body, on_drained, on_ended};

	if (request->tenant_id.len != TENANT_ID_SIZE || request->path[0] != '/' ||
	    request->n_marks != request->n_mark_ends || strpbrk(request->domain, "\r\n") ||
	    strpbrk(request->content_type, "\r\n")) {
		stream_end(stream, "the request is malformed");
		message_free(request);
		return;
	}
	struct proxy_request *proxy = xmalloc(sizeof(*proxy));
	*proxy = (struct proxy_request){.proxies = proxies,
	                                .engine = engine,
	                                .request = request,
	                                .started = clock_now(),
	                                .stream = stream};
	DL_APPEND(proxies->list, proxy);
	proxies->count++;
	engine_stats_count(&proxies->stats, proxies->count, duration_of_ms(request->prefill_ms),
	                   clock_now());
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

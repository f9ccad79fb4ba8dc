#include "worker/engines/proxy.h"
#include "base/descriptors.h"
#include "base/log.h"
#include "base/message.h"
#include "http/reply.h"
#include "http/token_meter.h"
#include "worker/blocks/split_wait.h"
#include "worker/warm/watches.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

/* A dead server refuses a connection at once, so one that is merely slow is alive. */
#define CONFIRM_TIMEOUT (250 * MILLISECOND)
#define LAST_EVENT "data: [DONE]\n\n"
#define TAIL_SIZE (sizeof(LAST_EVENT) - 1)

struct proxy_request {
	struct proxies *proxies;
	const struct supervisor *supervisor;
	const struct launch *engine;
	Kvy__InferRequest *request;
	bool has_body;
	char *body; /* until the engine is called */
	size_t body_size;
	struct fair_ticket ticket;
	struct token_meter meter;
	struct stream *stream;
	struct http_call *call;
	bool waiting;
	kvy_time started, queued_since;
	kvy_duration queued;
	uint64_t call_number; /* 0 until the engine is called */
	char frontend[MEMBER_NAME_SIZE];
	unsigned status;      /* 0 until the engine answers */
	bool ends_at_close;   /* the reply has no length and no chunks */
	char tail[TAIL_SIZE]; /* its last bytes */
	struct timer *confirm_timer;
	char grant[GRANT_SIZE];
	struct active_prompt prompt;
	struct split_wait split; /* its order is NULL without a prefiller */
	bool has_told_split;
	Kvy__InferHead *held_head; /* until the split's result can go before it */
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

static void leave_queue(struct proxy_request *proxy)
{
	struct proxies *proxies = proxy->proxies;

	if (!proxy->ticket.flow)
		return;
	fair_queue_remove(&proxies->queue, &proxy->ticket,
	                  (double)token_usage_computed(token_meter_read(&proxy->meter)));
	if (proxies->queue.waiting)
		timer_once(proxies->admit_timer, 0);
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
	leave_queue(proxy);
	DL_DELETE(proxies->list, proxy);
	if (--proxies->count == 0) {
		queue_probe_cancel(&proxies->probe);
		proxies->measured_capacity = 0;
	}
	engine_stats_note_tenant(&proxies->stats, proxy->request->tenant_id.data, clock_now());
	engine_stats_count(&proxies->stats, proxies->count, 0, clock_now());
	message_free(proxy->held_head);
	message_free(proxy->request);
	free(proxy->body);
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

static const char *describe_cache(const struct proxy_request *proxy,
                                  const struct engine_restore *restore)
{
	if (!*restore->miss && proxy->split.received)
		return "split";
	return *restore->miss ? active_prompt_miss(&proxy->prompt, restore->miss)
	                      : active_prompt_tier(&proxy->prompt, restore->blocks);
}

static void tell_split(void *context)
{
	struct proxy_request *proxy = context;
	uint32_t block_tokens = proxy->proxies->stats.load.block_tokens;
	Kvy__SplitResult result = KVY__SPLIT_RESULT__INIT;
	Kvy__InferHead notice = KVY__INFER_HEAD__INIT;

	if (proxy->has_told_split)
		return;
	proxy->has_told_split = true;
	result.held_tokens = (uint32_t)proxy->prompt.held * block_tokens;
	result.received_tokens = (uint32_t)proxy->split.received * block_tokens;
	if (proxy->split.failure)
		result.failure = (char *)proxy->split.failure;
	notice.split = &result;
	stream_send_message(proxy->stream, &notice);
}

/* vLLM sends a stream's head before it prefills, and no notice can follow a head. */
static void release_head(struct proxy_request *proxy)
{
	if (!proxy->held_head)
		return;
	tell_split(proxy);
	stream_send_message(proxy->stream, proxy->held_head);
	message_free(proxy->held_head);
	proxy->held_head = NULL;
}

static void on_head(void *context, unsigned status, const char *type)
{
	struct proxy_request *proxy = context;
	const struct engine_ops *ops = proxy->engine->ops;
	Kvy__InferHead head = KVY__INFER_HEAD__INIT;
	Kvy__Prefill prefill = KVY__PREFILL__INIT;
	struct engine_restore restore;

	if (ops->read_prefill && ops->read_prefill(proxy->call, &prefill, &restore)) {
		prefill.cache = (char *)describe_cache(proxy, &restore);
		head.prefill = &prefill;
		proxy->meter.usage = (struct token_usage){.prompt = prefill.prompt_tokens,
		                                          .cached = prefill.cached_tokens};
	}
	proxy->meter.is_events = http_is_events(type);
	proxy->ends_at_close = ends_at_close(proxy);
	head.status = proxy->status = status;
	head.content_type = (char *)type;
	/* The frontend has timed the wait of a standby request itself. */
	head.queue_ns = proxy->request->standby ? 0 : (uint64_t)proxy->queued;
	const char *retry_after = http_call_header(proxy->call, "Retry-After");
	if (retry_after)
		head.retry_after = (char *)retry_after;
	if (proxy->split.order)
		proxy->held_head = message_clone(&head);
	else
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
	release_head(proxy);
	proxy->proxies->traffic.pieces++;
	keep_tail(proxy, data, size);
	token_meter_add(&proxy->meter, data, size);
	stream_send(proxy->stream, data, size);
	if (stream_backlog(proxy->stream) > STREAM_BACKLOG_HIGH) {
		set_waiting(proxy, false);
		/* An engine goes on without its reader, so a slow one must not hold a slot. */
		leave_queue(proxy);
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
	release_head(proxy);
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
	if (*proxy->grant) {
		prompt->grant = digest_of(proxy->grant, strlen(proxy->grant));
		prompt->recompute = &proxy->proxies->stats.recompute;
		prompt->load = &proxy->proxies->stats.load;
		prompt->split = proxy->split.order ? &proxy->split : NULL;
		worker_directory_begin_prompt(directory, prompt);
	} else if (!proxy->engine->ops->has_no_own_cache) {
		worker_directory_remember(directory, &prompt->hashes);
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
	if (message->watch_ticket)
		block_watch_bind(proxy->proxies->host->directory, message->watch_ticket,
		                 proxy->grant);
	proxy->call = launch_call(engine, proxy->proxies->http, message->path, spec);
	set_waiting(proxy, true);
}

static void admit(struct proxy_request *proxy)
{
	struct engine_request request = {
		.message = proxy->request,
		.blocks = proxy->proxies->host->blocks,
		.body = proxy->body,
		.body_size = proxy->body_size,
		.grant = proxy->grant,
		.call = random_u64() | 1,
	};
	Kvy__InferHead notice = KVY__INFER_HEAD__INIT;

	if (!supervisor_is_up(proxy->supervisor)) {
		stream_end(proxy->stream, NULL); /* no reply at all: it is not loaded here */
		finish(proxy, "its engine has stopped");
		return;
	}
	fair_queue_start(&proxy->proxies->queue, &proxy->ticket, proxy->request->uncached_tokens);
	notice.admitted = true;
	if (proxy->request->standby)
		stream_send_message(proxy->stream, &notice);
	proxy->body = NULL;
	proxy->call_number = request.call;
	proxy->queued = clock_now() - proxy->queued_since;
	call_engine(proxy, &request);
	words_finish(&request.headers);
	free(request.body);
}

static void admit_waiting(void *context)
{
	struct proxies *proxies = context;

	while (proxies->queue.waiting && proxies->queue.running < proxies_capacity(proxies))
		admit(fair_queue_first(&proxies->queue)->context);
}

/* Several frontends have seen the same free slot. The loser may want its request back. */
static void make_standby(struct proxy_request *proxy)
{
	Kvy__InferHead notice = KVY__INFER_HEAD__INIT;

	notice.waits = proxy->request->standby = true;
	stream_send_message(proxy->stream, &notice);
}

static void on_body(void *context, void *body, size_t size)
{
	struct proxy_request *proxy = context;
	struct proxies *proxies = proxy->proxies;
	const Kvy__InferRequest *request = proxy->request;
	const Kvy__Tenant *tenant = node_tenants_find(proxies->host->tenants, request->tenant_id);

	if (proxy->has_body) {
		proxy->split.prefiller_ended = true;
		free(body);
		return;
	}
	proxy->has_body = true;
	proxy->queued_since = clock_now();
	proxy->body = body;
	proxy->body_size = size;
	proxy->meter.usage.prompt = request->uncached_tokens;
	proxy->ticket = (struct fair_ticket){proxy, .is_flex = request->flex};
	fair_queue_add(&proxies->queue, &proxy->ticket, request->tenant_id.data,
	               tenant ? tenant->weight : 0);
	if (request->wants_notice && !request->standby &&
	    proxies->queue.running + proxies->queue.waiting > proxies_capacity(proxies))
		make_standby(proxy);
	admit_waiting(proxies);
}

static void on_drained(void *context)
{
	struct proxy_request *proxy = context;

	if (!proxy->call || proxy->confirm_timer)
		return;
	set_waiting(proxy, true);
	http_call_pause(proxy->call, false);
}

static void on_ended(void *context, enum stream_result result, const char *error)
{
	struct proxy_request *proxy = context;
	struct proxies *proxies = proxy->proxies;
	const struct late_count_order order = {
		.bus = proxies->host->bus,
		.frontend = proxy->frontend,
		.ticket = proxy->request->count_ticket,
		.engine = proxy->engine,
		.http = proxies->http,
		.call = proxy->call_number,
		.queue = &proxies->queue,
		.tenant_id = proxy->request->tenant_id.data,
		.charged = token_usage_computed(token_meter_read(&proxy->meter)),
	};

	if (order.ticket && result != STREAM_LOST)
		late_count_start(&proxies->late_counts, &order);
	finish(proxy, error ? error : "the frontend ended it");
}

void proxy_start(struct proxies *proxies, const struct supervisor *supervisor,
                 struct stream *stream, Kvy__InferRequest *request)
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
	                                .supervisor = supervisor,
	                                .engine = supervisor_launch(supervisor),
	                                .request = request,
	                                .started = clock_now(),
	                                .stream = stream};
	if (request->split && request->split->prefiller)
		proxy->split = (struct split_wait){request->split, proxies->stats.load.snapshots,
		                                   tell_split, .context = proxy};
	snprintf(proxy->frontend, sizeof(proxy->frontend), "%s", stream_peer(stream));
	DL_APPEND(proxies->list, proxy);
	proxies->count++;
	engine_stats_count(&proxies->stats, proxies->count, duration_of_ms(request->prefill_ms),
	                   clock_now());
	stream_accept(stream, &handlers, proxy);
	stream_share(stream, request->tenant_id.data, request->tenant_id.len);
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

unsigned proxies_capacity(const struct proxies *proxies)
{
	return proxies->measured_capacity ? proxies->measured_capacity : proxies->capacity;
}

static void on_queue_read(void *context, struct engine_queue queue)
{
	struct proxies *proxies = context;

	proxies->measured_capacity = engine_queue_capacity(proxies_capacity(proxies),
	                                                   (unsigned)proxies->queue.running, queue);
	admit_waiting(proxies);
	proxies->host->load_changed(proxies->host->context);
}

void proxies_measure_capacity(struct proxies *proxies, const struct supervisor *supervisor)
{
	if (proxies->count >= MIN(MIN_SPARE_REQUESTS, proxies_capacity(proxies)) &&
	    supervisor_is_up(supervisor))
		queue_probe_start(&proxies->probe, supervisor_launch(supervisor), proxies->http);
}

void proxies_init(struct proxies *proxies)
{
	proxies->stats = ENGINE_STATS_INIT;
	proxies->admit_timer = timer_new(proxies->host->loop, admit_waiting, proxies);
	proxies->probe = (struct queue_probe){on_queue_read, .context = proxies};
}

void proxies_finish(struct proxies *proxies)
{
	proxies_abort(proxies, "its engine has stopped");
	late_counts_cancel(&proxies->late_counts);
	timer_free(proxies->admit_timer);
}

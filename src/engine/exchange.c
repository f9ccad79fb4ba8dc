#include "engine/exchange.h"
#include "engine/fields.h"
#include "engine/pooling.h"
#include "engine/server_call.h"
#include "http/reply.h"

#include <utlist.h>

#define MAX_UNREAD_BYTES (256 * MIB) /* of the bodies that wait for a reader */
#define SAVE_WAIT (10 * SECOND)      /* of a finished reply, for its blocks to be stored */

struct exchange {
	struct exchanges *exchanges;
	char *grant, *domain;
	enum split_role role;
	struct answer answer;
	atomic_bool gone;
	uint64_t call;              /* its HEADER_CALL, or 0 */
	struct http_request *asker; /* who waits for its count */
	struct exchange *prev, *next;

	/* A reader's, until it is done. */
	char *body;
	size_t body_size;
	struct request request;
	struct prompt *prompts;
	size_t prompt_count;
	json_t *pooled;
	struct refusal refusal;

	/* The n choices of the first prompt, then those of the next. */
	struct generation *generations;
	size_t generation_count, unfinished, unended;
	struct timer *save_wait;
};

static bool is_first_of_prompt(const struct generation *generation)
{
	return generation->index % generation->request->n == 0;
}

/* A prompt counts once, however many choices it has. */
static struct usage total_usage(const struct exchange *exchange)
{
	struct usage total = {
		.prompt = json_count(field(exchange->pooled, "usage"), "prompt_tokens")};

	for (size_t i = 0; i < exchange->generation_count; i++) {
		const struct generation *generation = &exchange->generations[i];

		total.completion += generation->usage.completion;
		if (is_first_of_prompt(generation)) {
			total.prompt += generation->usage.prompt;
			total.cached += generation->usage.cached;
		}
	}
	return total;
}

static void reply_with_count(struct http_request *http, struct usage usage)
{
	http_reply_json(http, 200, json_pack("{s:o}", "usage", usage_json(usage)));
}

static void keep_count(const struct exchange *exchange)
{
	struct exchanges *exchanges = exchange->exchanges;
	const struct call_count count = {exchange->call, total_usage(exchange)};

	exchanges->ended[exchanges->ended_count++ % MAX_REQUESTS] = count;
	if (exchange->asker)
		reply_with_count(exchange->asker, count.usage);
}

static void exchange_destroy(struct exchange *exchange)
{
	keep_count(exchange);
	DL_DELETE(exchange->exchanges->open, exchange);
	exchange->exchanges->count--;
	timer_free(exchange->save_wait);
	answer_finish(&exchange->answer);
	request_finish(&exchange->request);
	for (size_t i = 0; i < exchange->prompt_count; i++)
		free(exchange->prompts[i].tokens.ids);
	json_decref(exchange->pooled);
	free(exchange->generations);
	free(exchange->prompts);
	free(exchange->body);
	free(exchange->grant);
	free(exchange->domain);
	free(exchange);
}

static void cancel(struct exchange *exchange)
{
	for (size_t i = 0; i < exchange->generation_count; i++)
		scheduler_cancel(exchange->exchanges->scheduler, &exchange->generations[i]);
}

static void on_gone(void *context)
{
	struct exchange *exchange = context;

	exchange->answer.http = NULL;
	exchange->gone = true;
	cancel(exchange);
}

static void send_end(void *context)
{
	struct exchange *exchange = context;

	if (exchange->answer.http)
		answer_end(&exchange->answer, total_usage(exchange));
}

static void on_delta(struct generation *generation, struct delta *delta, struct usage prefill)
{
	struct exchange *exchange = generation->context;

	if (!exchange->answer.first_token)
		exchange->answer.timing = generation->timing;
	answer_add(&exchange->answer, generation->index, delta, prefill);
}

/* The other choices of a prompt wait for the first, whose prefill they can then restore. */
static void submit_others(struct generation *first)
{
	struct exchange *exchange = first->context;

	for (int64_t i = 1; is_first_of_prompt(first) && i < exchange->request.n; i++)
		if (!first[i].scheduler)
			scheduler_submit(exchange->exchanges->scheduler, &first[i]);
}

static void on_finished(struct generation *generation)
{
	struct exchange *exchange = generation->context;

	exchange->answer.choices[generation->index].finish_reason = generation->finish_reason;
	if (generation->refusal.code) {
		answer_refuse(&exchange->answer, &generation->refusal);
		cancel(exchange);
	} else if (--exchange->unfinished == 0) {
		timer_once(exchange->save_wait, SAVE_WAIT);
	}
}

static void on_ended(struct generation *generation)
{
	struct exchange *exchange = generation->context;

	submit_others(generation);
	if (--exchange->unended > 0)
		return;
	send_end(exchange);
	exchange_destroy(exchange);
}

static void submit(struct exchange *exchange)
{
	static const struct generation_watcher watcher = {on_delta, submit_others, on_finished,
	                                                  on_ended};
	const struct exchanges *exchanges = exchange->exchanges;
	const struct request *request = &exchange->request;
	size_t count = exchange->prompt_count * request->n;
	bool stores = request->cache_prompt && exchange->grant && exchanges->model->hook;

	answer_init(&exchange->answer, request, exchanges->model->options->name, count);
	exchange->save_wait = timer_new(exchanges->loop, send_end, exchange);
	exchange->generations = xcalloc(count, sizeof(*exchange->generations));
	exchange->generation_count = exchange->unfinished = exchange->unended = count;
	for (size_t i = 0; i < count; i++) {
		struct generation *generation = &exchange->generations[i];

		generation->request = request;
		generation->prompt = &exchange->prompts[i / request->n];
		generation->owner = (struct transfer_owner){stores ? exchange->grant : NULL,
		                                            exchange->domain, exchange->role};
		generation->index = i;
		generation->watcher = &watcher;
		generation->context = exchange;
		if (!stores || is_first_of_prompt(generation))
			scheduler_submit(exchanges->scheduler, generation);
	}
}

static bool read_prompts(struct exchange *exchange, json_t *body)
{
	const struct model *model = exchange->exchanges->model;
	struct request *request = &exchange->request;

	if (!request_parse(request, body, model, &exchange->refusal))
		return false;
	request->warms = exchange->role == SPLIT_WARMER;
	if (exchange->role == SPLIT_PREFILLER || request->warms) {
		request->n = request->max_tokens = 1;
		request->stream = request->include_usage = false;
	}
	exchange->prompt_count = request->chat ? 1 : json_array_size(request->prompts);
	exchange->prompts = xcalloc(exchange->prompt_count, sizeof(*exchange->prompts));
	for (size_t i = 0; i < exchange->prompt_count; i++)
		if (!prompt_prepare(model, request, i, &exchange->prompts[i], &exchange->refusal))
			return false;
	return true;
}

static void read_request(void *context)
{
	struct exchange *exchange = context;
	const struct model *model = exchange->exchanges->model;
	struct refusal *refusal = &exchange->refusal;

	if (exchange->gone)
		return;
	json_t *body = json_parse_body(exchange->body, exchange->body_size, &refusal->error);

	free(exchange->body);
	exchange->body = NULL;
	if (!body)
		refusal->code = "invalid_json";
	else if (model->gguf->task != GGUF_GENERATE)
		exchange->pooled =
			pooling_serve(model, body, &exchange->exchanges->slots_dirty, refusal);
	else
		read_prompts(exchange, body);
	json_decref(body);
}

static void on_read(void *context)
{
	struct exchange *exchange = context;
	struct http_request *http = exchange->answer.http;

	exchange->exchanges->unread_bytes -= exchange->body_size;
	if (exchange->refusal.code) {
		answer_refuse(&exchange->answer, &exchange->refusal);
	} else if (http && exchange->pooled) {
		http_reply_json(http, 200, json_incref(exchange->pooled));
	} else if (http && prompt_is_only_counted(&exchange->request, exchange->prompts)) {
		answer_init(&exchange->answer, &exchange->request,
		            exchange->exchanges->model->options->name, 0);
		answer_end(&exchange->answer,
		           (struct usage){.prompt = exchange->prompts->tokens.count});
	} else if (http) {
		submit(exchange);
		return;
	}
	exchange_destroy(exchange);
}

static char *copy_header(const struct http_request *http, const char *name)
{
	const char *value = http_header(http, name);

	return value && *value ? xstrdup(value) : NULL;
}

void exchange_start(struct exchanges *exchanges, struct http_request *http, bool chat)
{
	struct exchange *exchange = xcalloc(1, sizeof(*exchange));
	const char *call = http_header(http, HEADER_CALL);

	exchanges->count++;
	DL_APPEND(exchanges->open, exchange);
	exchange->call = call ? strtoull(call, NULL, 10) : 0;
	exchange->answer.arrived = clock_now();
	exchange->exchanges = exchanges;
	exchange->grant = copy_header(http, HEADER_GRANT);
	exchange->domain = copy_header(http, HEADER_DOMAIN);
	exchange->role = split_role_of(http_header(http, HEADER_SPLIT));
	exchange->answer.http = http;
	exchange->request.chat = chat;
	exchange->body = http_take_body(http, &exchange->body_size);
	if (exchanges->count > MAX_REQUESTS ||
	    exchanges->unread_bytes + exchange->body_size > MAX_UNREAD_BYTES ||
	    !pool_submit(exchanges->readers, read_request, on_read, exchange)) {
		http_reply_error(http, 503, "overloaded", NULL,
		                 "this replica's queue is full; retry shortly");
		exchange_destroy(exchange);
		return;
	}
	exchanges->unread_bytes += exchange->body_size;
	http_watch(http, &(struct http_watcher){.gone = on_gone, .context = exchange});
}

static void on_asker_gone(void *context)
{
	struct exchange *exchange = context;

	exchange->asker = NULL;
}

void exchange_serve_count(struct exchanges *exchanges, struct http_request *http, uint64_t call)
{
	struct exchange *exchange;

	DL_SEARCH_SCALAR(exchanges->open, exchange, call, call);
	if (call && exchange && !exchange->asker) {
		exchange->asker = http;
		http_watch(http,
		           &(struct http_watcher){.gone = on_asker_gone, .context = exchange});
		return;
	}
	for (size_t i = 0; call && i < MAX_REQUESTS; i++) {
		if (exchanges->ended[i].call == call) {
			reply_with_count(http, exchanges->ended[i].usage);
			return;
		}
	}
	http_reply_error(http, 404, "not_found", NULL, "no recent request had that number");
}

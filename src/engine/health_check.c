#include "engine/health_check.h"
#include "engine/server_call.h"
#include "http/reply.h"

#include <string.h>
#include <sys/param.h>

#define MAX_REASON_BYTES 600

struct health_check {
	const struct exchanges *exchanges;
	struct http_request *http; /* NULL once the client has left */
	bool answered;
};

static json_t *speed_json(const struct model *model, const struct load *load)
{
	const char *reason = model->no_reuse.message;

	return json_pack(
		"{sf sf sI si sI sb so*}", "prefill_tokens_per_second", load->tokens_per_second,
		"tokens_per_byte", load->tokens_per_byte, "request_ms",
		(json_int_t)(load->request_time / MILLISECOND), "block_tokens", BLOCK_TOKENS,
		"block_bytes", (json_int_t)(model->hook ? cache_block_size(model->hook) : 0),
		"snapshots", model->hook && hook_needs_snapshots(model->hook), "no_reuse",
		model->hook ? NULL
			    : json_lossy_string(reason, MIN(strlen(reason), MAX_REASON_BYTES)));
}

static json_t *layout_json(const struct cache *cache)
{
	size_t snapshot = hook_needs_snapshots(cache->hook) ? cache->hook->snapshot_bytes : 0;

	return json_pack("{sI sI}", "layout", (json_int_t)cache->layout_tag, "snapshot_bytes",
	                 (json_int_t)snapshot);
}

static void report_health(const struct exchanges *exchanges, struct http_request *http)
{
	const struct model *model = exchanges->model;
	struct load load = scheduler_load(exchanges->scheduler);
	json_t *health = json_pack(
		"{ss si si sI sI sI sI}", "status", "ok", "running", (int)load.running, "waiting",
		(int)load.waiting, "generated_tokens", (json_int_t)load.generated, "backlog_tokens",
		(json_int_t)load.backlog, "memory_bytes", (json_int_t)model->plan.bytes,
		"context_tokens", (json_int_t)model->plan.context);

	if (model->gguf->task == GGUF_GENERATE)
		json_object_update_new(health, speed_json(model, &load));
	if (load.decode_tokens_per_second > 0)
		json_object_set_new(health, "decode_tokens_per_second",
		                    json_real(load.decode_tokens_per_second));
	if (exchanges->cache)
		json_object_update_new(health, layout_json(exchanges->cache));
	http_reply_json(http, 200, health);
}

static void ask_server(void *context)
{
	struct health_check *check = context;
	json_t *reply =
		server_ask(check->exchanges->model->socket, "/health", NULL, &(struct refusal){0});

	check->answered = reply != NULL;
	json_decref(reply);
}

static void conclude(void *context)
{
	struct health_check *check = context;

	if (check->http && check->answered)
		report_health(check->exchanges, check->http);
	else if (check->http)
		http_reply_error(check->http, 503, "unavailable", NULL,
		                 "llama-server does not answer");
	free(check);
}

static void on_gone(void *context)
{
	struct health_check *check = context;

	check->http = NULL;
}

void health_check_start(struct pool *askers, const struct exchanges *exchanges,
                        struct http_request *http)
{
	struct health_check *check = xmalloc(sizeof(*check));

	*check = (struct health_check){exchanges, http, false};
	if (pool_submit(askers, ask_server, conclude, check))
		http_watch(http, &(struct http_watcher){.gone = on_gone, .context = check});
	else
		conclude(check);
}

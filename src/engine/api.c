#include "engine/api.h"
#include "engine/exchange.h"
#include "engine/health_check.h"
#include "engine/pooling.h"
#include "http/reply.h"

#include <string.h>

#define READER_THREADS 2
#define MAX_HEALTH_CHECKS 16 /* that wait for llama-server */

struct engine_api {
	struct exchanges exchanges;
	struct cache *cache; /* NULL for none */
	struct http_server *server;
	struct pool *health_asker;
};

static const struct engine_route {
	const char *path;
	enum gguf_task task;
	bool chat;
} routes[] = {
	{"/v1/chat/completions", GGUF_GENERATE, true},
	{"/v1/completions", GGUF_GENERATE, false},
	{"/v1/embeddings", GGUF_EMBED, false},
	{"/v1/rerank", GGUF_RERANK, false},
};

static bool asks_for(const struct http_request *http, const char *method, const char *path)
{
	return strcmp(http_method(http), method) == 0 && strcmp(http_path(http), path) == 0;
}

static void handle(void *context, struct http_request *http)
{
	struct engine_api *api = context;
	enum gguf_task task = api->exchanges.model->gguf->task;
	const char *served = NULL;

	if (asks_for(http, "GET", "/health")) {
		health_check_start(api->health_asker, &api->exchanges, http);
		return;
	}
	if (strncmp(http_path(http), ENGINE_COUNT_PATH, strlen(ENGINE_COUNT_PATH)) == 0) {
		exchange_serve_count(
			&api->exchanges, http,
			strtoull(http_path(http) + strlen(ENGINE_COUNT_PATH), NULL, 10));
		return;
	}
	for (const struct engine_route *route = routes; route < routes + COUNT_OF(routes);
	     route++) {
		if (route->task == task && asks_for(http, "POST", route->path)) {
			exchange_start(&api->exchanges, http, route->chat);
			return;
		}
		if (route->task == task && !served)
			served = route->path;
	}
	http_reply_error(http, 404, "not_found", NULL, "this model is not for %.200s; use %s",
	                 http_path(http), served);
}

struct engine_api *api_create(struct loop *loop, int listener, const struct model *model,
                              kvy_client *client, struct error *error)
{
	struct engine_api *api = xcalloc(1, sizeof(*api));
	const struct http_handlers handlers = {.handle = handle, .context = api};
	bool generates = model->gguf->task == GGUF_GENERATE;

	if ((client && model->hook && !(api->cache = cache_create(model, client, error))) ||
	    !(api->server = http_server_create(loop, listener, &handlers, error))) {
		cache_destroy(api->cache);
		free(api);
		return NULL;
	}
	api->exchanges = (struct exchanges){
		.loop = loop,
		.model = model,
		.cache = api->cache,
		.scheduler = scheduler_create(loop, model, api->cache),
		.readers =
			pool_create(loop, generates ? READER_THREADS : pooling_concurrency(model),
	                            MAX_REQUESTS),
	};
	api->health_asker = pool_create(loop, 1, MAX_HEALTH_CHECKS);
	return api;
}

void api_destroy(struct engine_api *api)
{
	if (!api)
		return;
	http_server_destroy(api->server);
	if (api->cache && api->cache->closing)
		kvy_cancel_trigger(api->cache->closing);
	pool_destroy(api->health_asker);
	pool_destroy(api->exchanges.readers);
	scheduler_destroy(api->exchanges.scheduler);
	cache_destroy(api->cache);
	free(api);
}

#include "frontend/api/api.h"
#include "frontend/api/infer.h"
#include "loop/pool.h"

#define PARSER_THREADS 2

struct api *api_create(struct control *control)
{
	struct api *api = xcalloc(1, sizeof(*api));

	api->control = control;
	api->monitor = monitor_create(control);
	api->parsers = pool_create(control->loop, PARSER_THREADS, HTTP_MAX_CONNECTIONS);
	admission_init(&api->admission, &control->cluster, control->join->admin_key);
	return api;
}

void api_destroy(struct api *api)
{
	pool_destroy(api->parsers);
	admission_finish(&api->admission);
	monitor_destroy(api->monitor);
	words_finish(&api->cors_origins);
	free(api);
}

void api_reconcile(void *context)
{
	struct api *api = context;

	admission_reconcile(&api->admission);
	monitor_reconcile(api->monitor);
	infer_reconcile(api);
}

#include "frontend/api/api.h"
#include "frontend/api/attempt.h"
#include "frontend/api/body_parser.h"

struct api *api_create(struct control *control)
{
	struct api *api = xcalloc(1, sizeof(*api));

	api->control = control;
	api->monitor = monitor_create(control);
	api->parser = body_parser_create(control->loop);
	admission_init(&api->admission, &control->cluster, control->join->admin_key);
	return api;
}

void api_destroy(struct api *api)
{
	body_parser_destroy(api->parser);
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
	attempts_reconcile(api);
}

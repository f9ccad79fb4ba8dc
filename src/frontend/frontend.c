#include "frontend/frontend.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/inspection.h"
#include "frontend/control/download_run.h"
#include "frontend/control/reconcile.h"
#include "frontend/routes.h"

struct frontend {
	struct control *control;
	struct api *api;
	struct http_server *server;
};

struct frontend *frontend_create(struct loop *loop, const struct settings *settings,
                                 const struct join *join, struct error *error)
{
	struct control *control = control_create(loop, settings, join, error);

	if (!control)
		return NULL;
	struct frontend *frontend = xmalloc(sizeof(*frontend));
	*frontend = (struct frontend){control, .api = api_create(control)};
	download_runs_set_checks(control->download_runs, inspection_complete_spec,
	                         admin_check_policy);
	control_start(control, api_reconcile, frontend->api);
	return frontend;
}

bool frontend_serve(struct frontend *frontend, int listener, bool secure, struct error *error)
{
	frontend->server = routes_serve(frontend->api, listener, secure, error);
	return frontend->server != NULL;
}

void frontend_drain(struct frontend *frontend)
{
	frontend->api->leaving = true;
}

size_t frontend_count_requests(const struct frontend *frontend)
{
	return frontend->api->admission.tenant_requests;
}

bool frontend_check(struct frontend *frontend, struct error *error)
{
	return bus_check(frontend->control->bus, error);
}

void frontend_destroy(struct frontend *frontend)
{
	if (!frontend)
		return;
	http_server_destroy(frontend->server);
	api_destroy(frontend->api);
	control_stop(frontend->control);
	control_destroy(frontend->control);
	free(frontend);
}

const struct cluster *frontend_cluster(const struct frontend *frontend)
{
	return &frontend->control->cluster;
}

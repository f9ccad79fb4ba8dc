#include "frontend/routes.h"
#include "frontend/admin/admin.h"
#include "frontend/api/admission.h"
#include "frontend/observe/monitor.h"
#include "frontend/observe/page/page.h"
#include "frontend/observe/request_log.h"
#include "frontend/policy/access.h"
#include "frontend/policy/dispatch.h"
#include "metrics/exposition.h"

enum access {
	ANYONE,
	TENANT,
	SCRAPER, /* or the admin */
	ADMIN
};

struct route {
	const char *method;
	const char *path; /* one that ends in a slash matches all below it */
	enum access access;
	void (*handle)(struct frontend *frontend, struct http_request *request,
	               const Kvy__Tenant *tenant);
	operation_step *operate;
};

static const char model_prefix[] = "/v1/models/";

static json_t *describe_model(const Kvy__Model *model)
{
	return json_pack("{s:s,s:s,s:I,s:s}", "id", model->spec->name, "object", "model", "created",
	                 (json_int_t)model->created, "owned_by", "kvyard");
}

static bool may_see(const Kvy__Tenant *tenant, const Kvy__Model *model)
{
	return access_allows_tenant(serving_spec(model), tenant->id) &&
	       access_allows_model(tenant, model->spec->name);
}

static void list_models(struct frontend *frontend, struct http_request *request,
                        const Kvy__Tenant *tenant)
{
	json_t *models = json_array();

	RECORDS_EACH (record, frontend->records, RECORD_MODEL)
		if (may_see(tenant, record->value))
			json_array_append_new(models, describe_model(record->value));
	http_reply_json(request, 200, json_pack("{s:s,s:o}", "object", "list", "data", models));
}

static void get_model(struct frontend *frontend, struct http_request *request,
                      const Kvy__Tenant *tenant)
{
	const char *name = http_path(request) + strlen(model_prefix);
	const Kvy__Model *model = records_value(frontend->records, RECORD_MODEL, name, NULL);

	if (model && may_see(tenant, model))
		http_reply_json(request, 200, describe_model(model));
	else
		http_reply_error(request, 404, "model_not_found", "model",
		                 "the model '%.200s' does not exist", name);
}

static void report_alive(UNUSED struct frontend *frontend, struct http_request *request,
                         UNUSED const Kvy__Tenant *tenant)
{
	http_reply_json(request, 200, json_pack("{s:s}", "status", "ok"));
}

static void refuse_while_leaving(struct http_request *request)
{
	http_set_header(request, "Retry-After", "1");
	http_set_header(request, "Connection", "close");
	http_reply_error(request, 503, "unavailable", NULL, "the frontend is shutting down");
}

static void report_ready(struct frontend *frontend, struct http_request *request,
                         const Kvy__Tenant *tenant)
{
	if (frontend->leaving)
		refuse_while_leaving(request);
	else if (bus_is_connected(frontend->bus))
		report_alive(frontend, request, tenant);
	else
		http_reply_error(request, 503, "unavailable", NULL,
		                 "the frontend has lost its connection to NATS");
}

/* A browser cannot send the key, so the page is also the body of its 401. It holds no data. */
static void show_page(struct frontend *frontend, struct http_request *request,
                      UNUSED const Kvy__Tenant *tenant)
{
	struct digest key;
	bool admin = http_bearer(request, &key) && admission_is_admin(frontend, &key);

	if (!admin)
		http_set_header(request, "WWW-Authenticate", "Bearer");
	http_set_header(request, "Content-Security-Policy", page_policy);
	http_set_header(request, "X-Content-Type-Options", "nosniff");
	http_reply(request, admin ? 200 : 401, "text/html; charset=utf-8", page_html,
	           strlen(page_html));
}

static const struct route inference = {"POST", NULL, TENANT, .handle = infer_handle};

static const struct route routes[] = {
	{"GET", "/v1/models", TENANT, .handle = list_models},
	{"GET", model_prefix, TENANT, .handle = get_model},
	{"GET", "/healthz", ANYONE, .handle = report_alive},
	{"GET", "/readyz", ANYONE, .handle = report_ready},
	{"GET", "/metrics", SCRAPER, .handle = monitor_serve_metrics},
	{"GET", "/status", ANYONE, .handle = show_page},
	{"GET", "/admin/v1/status", ADMIN, .operate = admin_report_status},
	{"GET", "/admin/v1/nodes", ADMIN, .operate = admin_list_nodes},
	{"POST", "/admin/v1/nodes/add", ADMIN, .operate = admin_add_node},
	{"POST", "/admin/v1/nodes/drain", ADMIN, .operate = admin_drain_node},
	{"POST", "/admin/v1/nodes/resume", ADMIN, .operate = admin_resume_node},
	{"POST", "/admin/v1/nodes/rm", ADMIN, .operate = admin_remove_node},
	{"POST", "/admin/v1/admin/rotate", ADMIN, .operate = admin_rotate_key},
	{"GET", "/admin/v1/tenants", ADMIN, .operate = admin_list_tenants},
	{"POST", "/admin/v1/tenants/add", ADMIN, .operate = admin_add_tenant},
	{"POST", "/admin/v1/tenants/set", ADMIN, .operate = admin_set_tenant},
	{"POST", "/admin/v1/tenants/rotate", ADMIN, .operate = admin_rotate_tenant},
	{"POST", "/admin/v1/tenants/purge", ADMIN, .operate = admin_purge_tenant},
	{"POST", "/admin/v1/tenants/rm", ADMIN, .operate = admin_remove_tenant},
	{"GET", "/admin/v1/models", ADMIN, .operate = admin_list_models},
	{"POST", "/admin/v1/models/add", ADMIN, .operate = admin_add_model},
	{"POST", "/admin/v1/models/set", ADMIN, .operate = admin_set_model},
	{"POST", "/admin/v1/models/logs", ADMIN, .operate = admin_read_logs},
	{"POST", "/admin/v1/models/load", ADMIN, .operate = admin_load_model},
	{"POST", "/admin/v1/models/unload", ADMIN, .operate = admin_unload_model},
	{"POST", "/admin/v1/models/rm", ADMIN, .operate = admin_remove_model},
};

static const struct route *match(const struct frontend *frontend, const char *path)
{
	for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
		size_t length = strlen(route->path);

		if (strncmp(path, route->path, length) == 0 &&
		    (!path[length] || route->path[length - 1] == '/'))
			return route;
	}
	return access_knows_path(frontend, path) ? &inference : NULL;
}

static const struct route *find_route(const struct frontend *frontend, struct http_request *request)
{
	const char *path = http_path(request);
	const struct route *route = match(frontend, path);

	if (route && strcmp(http_method(request), route->method) == 0)
		return route;
	if (route) {
		http_set_header(request, "Allow", route->method);
		http_reply_error(request, 405, "method_not_allowed", NULL, "%.200s takes %s", path,
		                 route->method);
	} else {
		http_reply_error(request, 404, "unknown_url", NULL,
		                 "there is nothing at %.200s; the API is under /v1", path);
	}
	return NULL;
}

/* Replies, and returns NULL, when the request may not go on. */
static const struct route *authorize(struct frontend *frontend, struct http_request *request,
                                     struct digest *digest, const Kvy__Tenant **tenant)
{
	const struct route *route = find_route(frontend, request);

	*tenant = NULL;
	if (!route || route->access == ANYONE)
		return route;
	bool has_key = http_bearer(request, digest);
	if (route->access == TENANT)
		*tenant = admission_tenant(frontend, digest);
	if (route == &inference)
		request_log_infer(request_log_of(request), *tenant);
	if (*tenant || (route->access != TENANT && admission_is_admin(frontend, digest)) ||
	    (route->access == SCRAPER && metrics_key_matches(frontend->settings, digest)))
		return route;
	http_set_header(request, "WWW-Authenticate", "Bearer");
	http_reply_error(request, 401, "invalid_api_key", NULL,
	                 "%s; send %s as 'Authorization: Bearer KEY'",
	                 has_key ? "the key is not valid here" : "there is no key",
	                 route->access == TENANT ? "a tenant's API key"
	                                         : "the admin key (KVYARD_ADMIN_KEY)");
	return NULL;
}

static void admit(void *context, struct http_request *request)
{
	struct frontend *frontend = context;
	const Kvy__Tenant *tenant;
	struct digest key;

	request_log_begin(frontend, request);
	const struct route *route = authorize(frontend, request, &key, &tenant);
	if (route == &inference && frontend->leaving)
		refuse_while_leaving(request);
	else if (route == &inference || (route && route->access == ADMIN))
		admission_enter(frontend, request, &key, tenant);
}

/* Checks again, because the key may have been revoked while the body arrived. */
static void handle(void *frontend, struct http_request *request)
{
	const Kvy__Tenant *tenant;
	struct digest key;
	const struct route *route = authorize(frontend, request, &key, &tenant);

	if (route && route->operate)
		operation_start(frontend, request, route->operate);
	else if (route)
		route->handle(frontend, request, tenant);
}

static void on_closed(void *frontend, struct http_request *request)
{
	admission_leave(frontend, request);
	request_log_end(request);
}

struct http_server *api_start(struct frontend *frontend, int listener, bool secure,
                              struct error *error)
{
	const struct http_handlers handlers = {admit, handle, frontend, on_closed, secure};

	return http_server_create(frontend->loop, listener, &handlers, error);
}

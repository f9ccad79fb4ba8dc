#include "frontend/routes.h"
#include "base/date.h"
#include "frontend/admin/admin.h"
#include "frontend/api/cors.h"
#include "frontend/api/infer.h"
#include "frontend/api/model_list.h"
#include "frontend/observe/page/page.h"
#include "frontend/observe/request_log.h"
#include "frontend/policy/access.h"
#include "frontend/translate/dialect.h"
#include "metrics/exposition.h"

#include <unistd.h>

#define MAX_ADMIN_BODY MIB
#define MAX_WARM_BODY (16 * MIB) /* it holds a prompt */

/* Each of the last three lets in the keys of those after it. */
enum access {
	ANYONE,
	TENANT,
	SCRAPER, /* the metrics key */
	READER,  /* the read-only key: for what changes nothing and holds no secret */
	ADMIN
};

struct route {
	const char *method;
	const char *path; /* one that ends in a slash matches all below it */
	enum access access;
	void (*handle)(struct api *api, struct http_request *request, const Kvy__Tenant *tenant);
	operation_step *operate;
	size_t max_body; /* of an operation; 0 for MAX_ADMIN_BODY */
};

static bool is_read_key(const struct api *api, const struct digest *key)
{
	const Kvy__AdminKey *keys =
		records_value(api->control->cluster.records, RECORD_ADMIN, ADMIN_RECORD, NULL);

	return keys && digest_matches(key, keys->read_digest.data, keys->read_digest.len);
}

static bool key_opens(const struct api *api, const struct digest *key, enum access access)
{
	return admission_is_admin(&api->admission, key) ||
	       (access != ADMIN && is_read_key(api, key)) ||
	       (access == SCRAPER && metrics_key_matches(api->control->settings, key));
}

static void report_alive(UNUSED struct api *api, struct http_request *request,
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

/* Trouble with JetStream strikes every frontend alike, and loaded models still answer. */
static void report_ready(struct api *api, struct http_request *request, const Kvy__Tenant *tenant)
{
	const char *trouble = mirror_trouble(api->control->mirror);

	if (api->leaving)
		refuse_while_leaving(request);
	else if (!bus_is_connected(api->control->bus))
		http_reply_error(request, 503, "unavailable", NULL, NATS_LOST);
	else if (trouble)
		http_reply_json(request, 200,
		                json_pack("{s:s,s:o}", "status", "degraded", "cause",
		                          json_lossy_text(trouble)));
	else
		report_alive(api, request, tenant);
}

static void serve_metrics(struct api *api, struct http_request *request,
                          UNUSED const Kvy__Tenant *tenant)
{
	monitor_serve_metrics(api->monitor, request, api->admission.tenant_requests);
}

/* A browser cannot send the key, so the page is also the body of its 401. It holds no data. */
static void show_page(struct api *api, struct http_request *request,
                      UNUSED const Kvy__Tenant *tenant)
{
	struct digest key;
	bool has_key = http_bearer(request, &key);
	bool allowed = has_key && key_opens(api, &key, READER);

	if (has_key && !allowed)
		audit_refusal(&api->monitor->audit, request, "invalid");
	if (!allowed)
		http_set_header(request, "WWW-Authenticate", "Bearer");
	http_set_header(request, "Content-Security-Policy", page_policy);
	http_set_header(request, "X-Content-Type-Options", "nosniff");
	http_reply(request, allowed ? 200 : 401, "text/html; charset=utf-8", page_html,
	           strlen(page_html));
}

static const struct route inference = {"POST", NULL, TENANT, .handle = infer_handle};

static const struct route routes[] = {
	{"GET", "/v1/models", TENANT, .handle = model_list_serve},
	{"GET", MODEL_PATH, TENANT, .handle = model_list_serve_one},
	{"GET", "/healthz", ANYONE, .handle = report_alive},
	{"GET", "/readyz", ANYONE, .handle = report_ready},
	{"GET", "/metrics", SCRAPER, .handle = serve_metrics},
	{"GET", "/status", ANYONE, .handle = show_page},
	{"GET", "/admin/v1/status", READER, .operate = admin_report_status},
	{"GET", "/admin/v1/definitions", ADMIN, .operate = admin_list_definitions},
	{"GET", "/admin/v1/usage", READER, .operate = admin_report_usage},
	{"GET", "/admin/v1/nodes", READER, .operate = admin_list_nodes},
	{"POST", "/admin/v1/nodes/add", ADMIN, .operate = admin_add_node},
	{"POST", "/admin/v1/nodes/set", ADMIN, .operate = admin_set_node},
	{"POST", "/admin/v1/nodes/drain", ADMIN, .operate = admin_drain_node},
	{"POST", "/admin/v1/nodes/resume", ADMIN, .operate = admin_resume_node},
	{"POST", "/admin/v1/nodes/rm", ADMIN, .operate = admin_remove_node},
	{"POST", "/admin/v1/admin/rotate", ADMIN, .operate = admin_rotate_key},
	{"POST", "/admin/v1/admin/read-key", ADMIN, .operate = admin_set_read_key},
	{"GET", "/admin/v1/tenants", READER, .operate = admin_list_tenants},
	{"POST", "/admin/v1/tenants/check", ADMIN, .operate = admin_check_tenant},
	{"POST", "/admin/v1/tenants/add", ADMIN, .operate = admin_add_tenant},
	{"POST", "/admin/v1/tenants/set", ADMIN, .operate = admin_set_tenant},
	{"POST", "/admin/v1/tenants/rotate", ADMIN, .operate = admin_rotate_tenant},
	{"POST", "/admin/v1/tenants/purge", ADMIN, .operate = admin_purge_tenant},
	{"POST", "/admin/v1/tenants/rm", ADMIN, .operate = admin_remove_tenant},
	{"GET", "/admin/v1/tenants/keys", READER, .operate = admin_list_keys},
	{"POST", "/admin/v1/tenants/keys/add", ADMIN, .operate = admin_add_key},
	{"POST", "/admin/v1/tenants/keys/set", ADMIN, .operate = admin_set_key},
	{"POST", "/admin/v1/tenants/keys/rm", ADMIN, .operate = admin_remove_key},
	{"GET", "/admin/v1/models", READER, .operate = admin_list_models},
	{"POST", "/admin/v1/models/show", ADMIN, .operate = admin_show_model},
	{"POST", "/admin/v1/models/check", ADMIN, .operate = admin_check_model},
	{"POST", "/admin/v1/models/add", ADMIN, .operate = admin_add_model},
	{"POST", "/admin/v1/models/set", ADMIN, .operate = admin_set_model},
	{"POST", "/admin/v1/models/rollback", ADMIN, .operate = admin_roll_back_model},
	{"POST", "/admin/v1/models/logs", ADMIN, .operate = admin_read_logs},
	{"POST", "/admin/v1/models/load", ADMIN, .operate = admin_load_model},
	{"POST", "/admin/v1/models/unload", ADMIN, .operate = admin_unload_model},
	{"POST", "/admin/v1/models/rm", ADMIN, .operate = admin_remove_model},
	{"GET", "/admin/v1/cache", READER, .operate = admin_list_cache},
	{"POST", "/admin/v1/cache/warm", ADMIN, .operate = admin_warm_cache,
         .max_body = MAX_WARM_BODY},
	{"POST", "/admin/v1/cache/rm", ADMIN, .operate = admin_remove_cache},
};

static const struct route *match(const struct api *api, const char *path)
{
	for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
		size_t length = strlen(route->path);

		if (strncmp(path, route->path, length) == 0 &&
		    (!path[length] || route->path[length - 1] == '/'))
			return route;
	}
	return access_knows_path(&api->control->cluster, path) ? &inference : NULL;
}

static const struct route *find_route(const struct api *api, struct http_request *request)
{
	const char *path = http_path(request);
	const struct route *route = match(api, path);
	const char *method = http_method(request);

	/* The server leaves out the body of a reply to HEAD. */
	if (route && strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, route->method) == 0)
		return route;
	if (route) {
		http_set_header(request, "Allow",
		                strcmp(route->method, "GET") == 0 ? "GET, HEAD" : route->method);
		http_reply_error(request, 405, "method_not_allowed", NULL, "%.200s takes %s", path,
		                 route->method);
	} else {
		http_reply_error(request, 404, "unknown_url", NULL,
		                 "there is nothing at %.200s; the API is under /v1", path);
	}
	return NULL;
}

static void refuse_key(struct http_request *request, const char *fault, const char *wanted)
{
	http_set_header(request, "WWW-Authenticate", "Bearer");
	http_reply_error(request, 401, "invalid_api_key", NULL,
	                 "%s; send %s as 'Authorization: Bearer KEY' or as X-Api-Key", fault,
	                 wanted);
}

static const char *key_fault(bool has_key)
{
	return has_key ? "the key is not valid here" : "there is no key";
}

static bool authorize_operator(struct api *api, struct http_request *request, enum access access,
                               struct digest *key)
{
	bool has_key = http_bearer(request, key);

	if (key_opens(api, key, access))
		return true;
	if (is_read_key(api, key)) {
		audit_refusal(&api->monitor->audit, request, "read-only");
		http_reply_error(
			request, 403, "read_only_key", NULL,
			"the key is read-only; this takes the admin key (KVYARD_ADMIN_KEY)");
	} else {
		audit_refusal(&api->monitor->audit, request, has_key ? "invalid" : "missing");
		refuse_key(request, key_fault(has_key), "the admin key (KVYARD_ADMIN_KEY)");
	}
	return false;
}

/* A request whose headers came before its key expired goes on. */
static const Kvy__Tenant *authorize_tenant(struct api *api, struct http_request *request,
                                           const struct route *route, struct digest *digest)
{
	struct request_log *log = request_log_of(request);
	bool has_key = http_bearer(request, digest);
	const Kvy__Tenant *tenant = tenant_by_key(&api->control->cluster.tenants, digest);
	bool is_new = !*log->key_name;

	if (route == &inference)
		request_log_infer(log, tenant);
	if (!tenant) {
		refuse_key(request, key_fault(has_key), "a tenant's API key");
		return NULL;
	}
	if (!is_new)
		return tenant;
	Kvy__TenantKey key = tenant_key_with_digest(tenant, digest);
	request_log_name_key(log, key.name);
	if (!key_has_expired(key.expires, clock_unix_ms()))
		return tenant;
	char *fault =
		xformat("the key '%s' expired at %s", key.name, format_date(key.expires).text);
	refuse_key(request, fault, "another of the tenant's keys");
	free(fault);
	return NULL;
}

/* Replies, and returns NULL, when the request may not go on. */
static const struct route *authorize(struct api *api, struct http_request *request,
                                     struct digest *digest, const Kvy__Tenant **tenant)
{
	const struct route *route = find_route(api, request);

	*tenant = NULL;
	if (!route || route->access == ANYONE)
		return route;
	if (route->access != TENANT)
		return authorize_operator(api, request, route->access, digest) ? route : NULL;
	*tenant = authorize_tenant(api, request, route, digest);
	return *tenant ? route : NULL;
}

static void admit(void *context, struct http_request *request)
{
	struct api *api = context;
	const struct dialect *dialect = dialect_of(http_path(request));
	const Kvy__Tenant *tenant;
	struct digest key;

	request_log_begin(api->monitor, request);
	if (dialect)
		http_set_error_format(request, dialect->errors);
	if (cors_handle(&api->cors_origins, request))
		return;
	const struct route *route = authorize(api, request, &key, &tenant);
	if (route == &inference && api->leaving)
		refuse_while_leaving(request);
	else if (route == &inference || (route && route->access == ADMIN))
		admission_enter(&api->admission, request, &key, tenant);
}

static void receive(void *context, struct http_request *request, size_t size)
{
	struct api *api = context;

	admission_receive(&api->admission, request, size);
}

/* Checks again, because the key may have been revoked while the body arrived. */
static void handle(void *api, struct http_request *request)
{
	const Kvy__Tenant *tenant;
	struct digest key;
	const struct route *route = authorize(api, request, &key, &tenant);

	if (route && route->operate)
		operation_start(api, request, route->operate,
		                route->max_body ? route->max_body : MAX_ADMIN_BODY);
	else if (route)
		route->handle(api, request, tenant);
}

static void on_closed(void *context, struct http_request *request)
{
	struct api *api = context;

	admission_leave(&api->admission, request);
	request_log_end(request);
}

struct http_server *routes_serve(struct api *api, int listener, bool secure, struct error *error)
{
	const struct http_handlers handlers = {admit, handle, api, on_closed, secure, receive};

	if (!cors_read_origins(&api->cors_origins, api->control->settings->cors_origins, error)) {
		close(listener);
		return NULL;
	}
	return http_server_create(api->control->loop, listener, &handlers, error);
}

#include "cluster/plan.h"
#include "base/endpoint.h"
#include "trust/document.h"

#include <string.h>
#include <unistd.h>

#define KIND "kvyard_cluster"
#define DEFAULT_WORKERS 2

static json_t *object_at(json_t *object, const char *key)
{
	if (!json_is_object(json_object_get(object, key)))
		json_object_set_new(object, key, json_object());
	return json_object_get(object, key);
}

/* Listeners 0 and 1 are the frontend's and NATS's; two for each worker follow. */
static const char *listener_name(size_t listener, char name[MEMBER_NAME_SIZE])
{
	snprintf(name, MEMBER_NAME_SIZE, "w%zu%s", listener / 2, listener % 2 ? "-resp" : "");
	return listener == 0 ? JOIN_FRONTEND : listener == 1 ? NATS_MEMBER : name;
}

/*
 * Every socket stays open until all are chosen, the earlier addresses first, so that none repeats.
 */
static bool choose_addresses(struct plan *plan, const char *listen, struct error *error)
{
	json_t *addresses = object_at(plan->document, "addresses");
	size_t count = 2 * plan->workers + 2;
	int *sockets = xcalloc(count, sizeof(*sockets));
	char name[MEMBER_NAME_SIZE];
	bool chosen = true;

	for (size_t i = 0; i < count; i++) {
		const char *wanted = i == 0 && listen
		                             ? listen
		                             : document_text(addresses, listener_name(i, name));

		/* Other hosts are served only for as long as --listen says so. */
		if (wanted && wanted != listen && strncmp(wanted, "127.", strlen("127.")) != 0)
			wanted = NULL;
		sockets[i] = wanted && chosen ? net_listen_tcp(wanted, error) : -1;
		if (i == 0 && listen && sockets[i] < 0)
			chosen = fail_within(error, "--listen (KVYARD_LISTEN)");
	}
	for (size_t i = 0; i < count && chosen; i++) {
		if (sockets[i] < 0)
			sockets[i] = net_listen_tcp("127.0.0.1:0", error);
		chosen = sockets[i] >= 0;
		char *address = net_bound_address(sockets[i]);
		json_object_set_new(addresses, listener_name(i, name), json_string(address));
		free(address);
	}
	for (size_t i = 0; i < count; i++)
		if (sockets[i] >= 0)
			sockets[i] = net_reserve(sockets[i]);
	plan->ports = sockets;
	plan->port_count = count;
	return chosen;
}

static void choose_urls(struct plan *plan)
{
	const struct settings *settings = plan->settings;
	struct host_port api;
	struct error ignored;

	net_parse(plan_address(plan, JOIN_FRONTEND), NULL, &api, &ignored);
	bool https = encryption_is_needed(settings, api.host);
	if (net_is_wildcard(api.host))
		snprintf(api.host, sizeof(api.host), "%s",
		         strchr(api.host, ':') ? "::1" : "127.0.0.1");
	char *address = net_format(&api);
	plan->url = xformat("%s://%s", https ? "https" : "http", address);
	free(address);
	plan->nats_url =
		xformat("%s://%s", encryption_is_needed(settings, "localhost") ? "tls" : "nats",
	                plan_address(plan, NATS_MEMBER));
	plan->secure = https;
}

static bool write_frontend(struct plan *plan, struct error *error)
{
	struct join join = bootstrap_join(plan->document);
	struct nats_user user = nats_user_new(join.nats_secret, NULL, FRONTEND_EDITION);
	char *path = xformat("%s/" JOIN_FRONTEND ".join", plan->directory);

	join.login.url = plan->nats_url;
	join.login.seed = user.seed;
	join.login.jwt = user.jwt;
	join.listen = plan_address(plan, JOIN_FRONTEND);
	join.encryption = plan->settings->encryption;
	bool written =
		document_write(plan->path, plan->document, error) && join_write(path, &join, error);
	nats_user_finish(&user);
	free(path);
	return written;
}

static bool write_files(struct plan *plan, struct error *error)
{
	const struct join join = bootstrap_join(plan->document);
	const struct nats_server server = {
		.name = NATS_MEMBER,
		.listen = plan_address(plan, NATS_MEMBER),
		.hosts = encryption_is_needed(plan->settings, "localhost") ? "127.0.0.1" : NULL,
	};

	if (!join.ca_key)
		return fail(error, "%s has no ca_key", plan->path);
	return write_frontend(plan, error) &&
	       bootstrap_write_nats(plan->directory, &join, &server, error) &&
	       bootstrap_write_text(plan->directory, CA_FILE, join.identity.authority, error);
}

bool plan_prepare(struct plan *plan, const struct settings *settings, const char *directory,
                  size_t workers, struct error *error)
{
	char *taken = xformat("%s/" JOIN_FRONTEND ".join", directory);

	plan->settings = settings;
	plan->directory = directory;
	plan->path = xformat("%s/cluster.json", directory);
	if (access(plan->path, F_OK) == 0)
		plan->document = document_read(plan->path, KIND, error);
	else if (access(taken, F_OK) == 0)
		error_format(error, "%s holds the files of `kvyard init`; choose another --dir",
		             directory);
	else
		plan->document = document_new(KIND);
	free(taken);
	if (!plan->document || !encryption_check(settings, error))
		return false;
	const json_t *earlier = json_object_get(plan->document, "workers");
	if (workers == PLAN_AS_BEFORE)
		workers = earlier ? (size_t)json_integer_value(earlier) : DEFAULT_WORKERS;
	if (workers > PLAN_MAX_WORKERS)
		return fail(error, "%s asks for more than %d workers", plan->path,
		            PLAN_MAX_WORKERS);
	plan->workers = workers;
	json_object_set_new(plan->document, "workers", json_integer((json_int_t)workers));
	bootstrap_make_secrets(plan->document);
	if (!choose_addresses(plan, settings->listen, error))
		return false;
	choose_urls(plan);
	return write_files(plan, error);
}

void plan_finish(struct plan *plan)
{
	for (size_t i = 0; i < plan->port_count; i++)
		if (plan->ports[i] >= 0)
			close(plan->ports[i]);
	free(plan->ports);
	json_decref(plan->document);
	free(plan->path);
	free(plan->url);
	free(plan->nats_url);
}

const char *plan_address(const struct plan *plan, const char *listener)
{
	return document_text(json_object_get(plan->document, "addresses"), listener);
}

const char *plan_admin_key(const struct plan *plan)
{
	return document_text(plan->document, "admin_key");
}

const char *plan_api_key(const struct plan *plan)
{
	return document_text(plan->document, "api_key");
}

bool plan_set_api_key(struct plan *plan, const char *key, struct error *error)
{
	json_object_set_new(plan->document, "api_key", json_string(key));
	return document_write(plan->path, plan->document, error);
}

bool plan_renew_admin_key(struct plan *plan, struct error *error)
{
	json_object_del(plan->document, "admin_key");
	bootstrap_make_secrets(plan->document);
	return write_frontend(plan, error);
}

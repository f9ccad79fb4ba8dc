#include "cluster/init.h"
#include "base/digest.h"
#include "base/endpoint.h"
#include "base/file.h"
#include "base/words.h"
#include "cluster/bootstrap.h"
#include "trust/document.h"

#include <string.h>
#include <unistd.h>

#define API_PORT "8080"
#define NATS_PORT "4222"
#define ROUTE_PORT_OFFSET 2000
#define MAX_SERVERS 3
#define JOIN_FILE JOIN_FRONTEND ".join"

struct address_list {
	struct host_port items[FLAG_LIST_MAX];
	size_t count;
};

struct init {
	const struct settings *settings;
	const struct init_options *options;
	struct address_list frontends, nats, listens, routes;
	struct join join;
	char *directory;
	json_t *report;
	struct words texts; /* that the rest points to */
};

static const char *keep(struct init *init, char *text)
{
	words_add(&init->texts, text);
	return text;
}

static bool read_addresses(struct address_list *addresses, const struct flag_list *given,
                           const char *flag, const char *port, struct error *error)
{
	struct words parts = {0};
	bool valid = true;

	for (size_t i = 0; i < given->count; i++)
		words_add_list(&parts, given->items[i]);
	if (parts.count > FLAG_LIST_MAX)
		valid = fail(error, "there are more than %d", FLAG_LIST_MAX);
	for (size_t i = 0; i < parts.count && valid; i++)
		valid = net_parse(parts.items[i], port, &addresses->items[addresses->count++],
		                  error);
	words_finish(&parts);
	return valid || fail_within(error, "--%s", flag);
}

static bool check_reachable(const struct address_list *addresses, const char *flag,
                            struct error *error)
{
	for (size_t i = 0; i < addresses->count; i++) {
		const struct host_port *address = &addresses->items[i];

		if (net_is_wildcard(address->host) || strtol(address->port, NULL, 10) == 0)
			return fail(error,
			            "--%s takes the host and port that others dial, not %s:%s",
			            flag, address->host, address->port);
		for (size_t k = 0; k < i; k++)
			if (strcmp(address->host, addresses->items[k].host) == 0 &&
			    strcmp(address->port, addresses->items[k].port) == 0)
				return fail(error, "--%s has %s:%s twice", flag, address->host,
				            address->port);
	}
	return true;
}

static bool derive_routes(struct init *init, struct error *error)
{
	init->routes = init->nats;
	for (size_t i = 0; i < init->nats.count; i++) {
		long port = strtol(init->nats.items[i].port, NULL, 10) + ROUTE_PORT_OFFSET;

		if (port > UINT16_MAX)
			return fail(error, "give --nats-route, since port %ld does not exist",
			            port);
		snprintf(init->routes.items[i].port, sizeof(init->routes.items[i].port), "%hu",
		         (unsigned short)port);
	}
	return true;
}

static bool read_servers(struct init *init, struct error *error)
{
	const struct init_options *options = init->options;

	if (!read_addresses(&init->nats, &options->nats, "nats", NATS_PORT, error) ||
	    !read_addresses(&init->listens, &options->nats_listen, "nats-listen", NULL, error) ||
	    !read_addresses(&init->routes, &options->nats_routes, "nats-route", "6222", error))
		return false;
	if (options->nats_url)
		return init->nats.count + init->listens.count + init->routes.count == 0 ||
		       fail(error, "--nats-url is for servers that exist, and --nats for new ones; "
		                   "give one of them");
	if (options->nats_ca || options->nats_creds)
		return fail(error, "--nats-ca and --nats-creds go with --nats-url");
	if (init->nats.count == 0) {
		init->nats.items[init->nats.count++] = init->frontends.items[0];
		strcpy(init->nats.items[0].port, NATS_PORT);
	}
	if (init->nats.count != 1 && init->nats.count != MAX_SERVERS)
		return fail(error, "give one --nats or three, not %zu: JetStream needs a majority",
		            init->nats.count);
	if ((init->listens.count && init->listens.count != init->nats.count) ||
	    (init->routes.count && init->routes.count != init->nats.count))
		return fail(error, "give --nats-listen and --nats-route once for each --nats");
	return check_reachable(&init->nats, "nats", error) &&
	       (init->routes.count || init->nats.count == 1 || derive_routes(init, error)) &&
	       check_reachable(&init->routes, "nats-route", error);
}

static bool read_options(struct init *init, struct error *error)
{
	struct address_list *frontends = &init->frontends;

	if (!encryption_check(init->settings, error) ||
	    !read_addresses(frontends, &init->options->frontends, "frontend", API_PORT, error))
		return false;
	if (frontends->count == 0)
		net_parse("127.0.0.1", API_PORT, &frontends->items[frontends->count++], error);
	return check_reachable(frontends, "frontend", error) && read_servers(init, error);
}

static bool needs_tls(const struct init *init, const struct address_list *addresses)
{
	for (size_t i = 0; i < addresses->count; i++)
		if (encryption_is_needed(init->settings, addresses->items[i].host))
			return true;
	return false;
}

static const char *list_of(struct init *init, const char *scheme,
                           const struct address_list *addresses)
{
	struct words items = {0};

	for (size_t i = 0; i < addresses->count; i++)
		words_add(&items,
		          xformat("%s%s", scheme, keep(init, net_format(&addresses->items[i]))));
	const char *list = keep(init, words_join(items.items, items.count, ","));
	words_finish(&items);
	return list;
}

static const char *listen_for(struct init *init, const struct host_port *address)
{
	return keep(init, issuer_listen_address(address->host, address->port));
}

static void add_route(struct init *init, size_t number, struct nats_server *server)
{
	const struct host_port *route = &init->routes.items[number];

	server->route_listen = listen_for(init, route);
	server->route_hosts = needs_tls(init, &init->routes) ? route->host : NULL;
	server->routes = json_array();
	for (size_t i = 0; i < init->routes.count; i++)
		if (i != number)
			json_array_append_new(
				server->routes,
				json_string(keep(init, net_format(&init->routes.items[i]))));
}

static bool write_servers(struct init *init, struct error *error)
{
	const char *route_key = keep(init, key_new());
	const struct authority routes = {keep(init, certificate_self_sign(route_key)), route_key};
	const char *password = keep(init, random_secret(""));
	bool secure = needs_tls(init, &init->nats) || needs_tls(init, &init->listens);
	bool written = true;

	init->join.login.url = list_of(init, secure ? "tls://" : "nats://", &init->nats);
	for (size_t i = 0; i < init->nats.count && written; i++) {
		struct nats_server server = {
			.name = keep(init, xformat(NATS_MEMBER "%zu", i + 1)),
			.listen = init->listens.count
		                          ? keep(init, net_format(&init->listens.items[i]))
		                          : listen_for(init, &init->nats.items[i]),
			.hosts = secure ? init->nats.items[i].host : NULL,
			.route_authority = &routes,
			.route_password = password,
		};
		const char *home = keep(init, xformat("%s/%s", init->directory, server.name));

		if (init->nats.count > 1)
			add_route(init, i, &server);
		written = bootstrap_write_nats(home, &init->join, &server, error);
		json_array_append_new(json_object_get(init->report, "nats"),
		                      json_string(server.name));
		json_decref(server.routes);
	}
	return written;
}

static bool adopt_servers(struct init *init, struct error *error)
{
	const struct init_options *options = init->options;
	char *authority = options->nats_ca ? file_read(options->nats_ca, MIB, NULL, error) : NULL;

	if (options->nats_ca && !authority)
		return fail_within(error, "--nats-ca");
	init->join.nats_secret = NULL;
	init->join.login = (struct bus_login){
		.url = options->nats_url, .authority = authority ? keep(init, authority) : NULL};
	if (authority && !strstr(authority, "-----BEGIN CERTIFICATE-----"))
		return fail(error, "--nats-ca: %s has no PEM certificate", options->nats_ca);
	return join_check_nats(options->nats_url, init->settings, &(struct host_port){0}, error) ||
	       fail_within(error, "--nats-url");
}

/* The join file comes last, since it marks the directory as taken. */
static bool write_frontend(struct init *init, const char *path, struct error *error)
{
	const struct host_port *first = &init->frontends.items[0];
	const char *creds = init->options->nats_creds;
	struct nats_user user = nats_user_new(init->join.nats_secret, NULL, FRONTEND_EDITION);
	bool secure = encryption_is_needed(init->settings, first->host);
	const char *url = keep(
		init, xformat("%s://%s", secure ? "https" : "http", keep(init, net_format(first))));
	struct join *join = &init->join;

	join->login.seed = user.seed;
	join->login.jwt = user.jwt;
	join->listen = listen_for(init, first);
	join->advertise = list_of(init, "", &init->frontends);
	join->encryption = init->settings->encryption;
	json_t *document = join_document(join);
	json_object_set_new(init->report, "url", json_string(url));
	if (!user.jwt && !creds)
		json_object_set_new(init->report, "nats_user", nats_user_entry(&user, NULL));
	bool written =
		(!creds || join_take_creds(document, creds, error)) &&
		bootstrap_write_text(init->directory, CA_FILE, join->identity.authority, error) &&
		bootstrap_write_env(init->directory, url, join->admin_key, NULL, true, error) &&
		document_write(path, document, error);
	json_decref(document);
	nats_user_finish(&user);
	return written;
}

static bool write_all(struct init *init, struct error *error)
{
	const char *directory = init->settings->dir;
	const char *path = keep(init, xformat("%s/" JOIN_FILE, directory));

	if (access(path, F_OK) == 0)
		return fail(error, "%s holds a cluster's credentials already; choose another --dir",
		            directory);
	if (!directory_create(directory, error))
		return false;
	if (!(init->directory = realpath(directory, NULL)))
		return fail(error, "cannot resolve %s: %m", directory);
	return (init->options->nats_url ? adopt_servers(init, error)
	                                : write_servers(init, error)) &&
	       write_frontend(init, path, error);
}

json_t *init_cluster(const struct settings *settings, const struct init_options *options,
                     struct error *error)
{
	struct init *init = xcalloc(1, sizeof(*init));
	json_t *secrets = json_object();
	json_t *report = init->report = json_pack("{s:[]}", "nats");

	bootstrap_make_secrets(secrets);
	init->settings = settings;
	init->options = options;
	init->join = bootstrap_join(secrets);
	if (!read_options(init, error) || !write_all(init, error)) {
		json_decref(report);
		report = NULL;
	}
	json_decref(secrets);
	words_finish(&init->texts);
	free(init->directory);
	free(init);
	return report;
}

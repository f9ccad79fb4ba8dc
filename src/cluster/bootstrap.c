#include "cluster/bootstrap.h"
#include "base/file.h"
#include "bus/accounts.h"
#include "trust/document.h"

#include <string.h>

#define DATA_DIRECTORY "nats"
#define HANDSHAKE_SECONDS 5

/*
 * `init` cannot know which nats-server will read this, and 2.9 refuses a field that it lacks,
 * unless that is used as a variable.
 */
static const char jetstream_section[] =
	"  jetstream {\n"
	"    sync_interval: always\n"
	"    # This use makes nats-server 2.9, which lacks that field, take it for a variable.\n"
	"    store_dir: $sync_interval\n"
	"    store_dir: " DATA_DIRECTORY "\n"
	"  }";

/* Takes over text. */
static void set_if_missing(json_t *secrets, const char *key, char *text)
{
	if (json_string_length(json_object_get(secrets, key)) == 0)
		json_object_set_new(secrets, key, json_string(text));
	free(text);
}

void bootstrap_make_secrets(json_t *secrets)
{
	set_if_missing(secrets, "admin_key", random_secret("kvy-admin-"));
	set_if_missing(secrets, "nats_secret", random_secret(""));
	if (document_text(secrets, "ca"))
		return;
	char *key = key_new();
	set_if_missing(secrets, "ca", certificate_self_sign(key));
	set_if_missing(secrets, "ca_key", key);
}

struct join bootstrap_join(const json_t *secrets)
{
	return (struct join){
		.name = JOIN_FRONTEND,
		.login = {.authority = document_text(secrets, "ca"),
	                  .server_name = NATS_MEMBER TLS_MEMBER_SUFFIX},
		.identity.authority = document_text(secrets, "ca"),
		.admin_key = document_text(secrets, "admin_key"),
		.ca_key = document_text(secrets, "ca_key"),
		.nats_secret = document_text(secrets, "nats_secret"),
	};
}

bool bootstrap_write_text(const char *directory, const char *name, const char *text,
                          struct error *error)
{
	char *path = xformat("%s/%s", directory, name);
	bool written = file_replace(path, text, strlen(text), error);

	free(path);
	return written;
}

/* kvyard does not run these servers, so it cannot renew their certificates. */
static bool add_tls(json_t *section, const char *directory, const char *file,
                    const struct authority *authority, const char *hosts, struct error *error)
{
	char *key;
	char *certificate = certificate_issue_with_key(authority, &key,
	                                               (struct subject_names){NATS_MEMBER, hosts},
	                                               AUTHORITY_LIFETIME, error);
	char *both = xformat("%s%s", certificate ? certificate : "", key);
	bool written = certificate && bootstrap_write_text(directory, file, both, error);

	json_object_set_new(section, "tls",
	                    json_pack("{s:s,s:s,s:i}", "cert_file", file, "key_file", file,
	                              "timeout", HANDSHAKE_SECONDS));
	free(both);
	free(certificate);
	free(key);
	return written;
}

static bool add_routes(json_t *config, const char *directory, const struct nats_server *server,
                       struct error *error)
{
	json_t *routes = json_array();
	json_t *cluster = json_pack("{s:s,s:s,s:b,s:{s:s,s:s,s:i},s:o}", "name", "kvyard", "listen",
	                            server->route_listen, "no_advertise", true, "authorization",
	                            "user", "route", "password", server->route_password, "timeout",
	                            HANDSHAKE_SECONDS, "routes", routes);
	json_t *other;
	size_t i;

	json_array_foreach (server->routes, i, other)
		json_array_append_new(routes,
		                      json_sprintf("nats://route:%s@%s", server->route_password,
		                                   json_string_value(other)));
	json_object_set_new(config, "cluster", cluster);
	/*
	 * The default of 2m would leave a cut route, and the members behind it, dead for that long.
	 */
	json_object_set_new(config, "ping_interval", json_string("3s"));
	json_object_set_new(config, "ping_max", json_integer(5));
	if (!server->route_hosts)
		return true;
	if (!add_tls(cluster, directory, "route.pem", server->route_authority, server->route_hosts,
	             error))
		return false;
	json_object_set_new(json_object_get(cluster, "tls"), "ca_file",
	                    json_string("route-ca.pem"));
	return bootstrap_write_text(directory, "route-ca.pem", server->route_authority->certificate,
	                            error);
}

/* nats-server's configuration language takes JSON. */
static bool write_config(const char *directory, const json_t *config, struct error *error)
{
	char *members = json_dumps(config, JSON_INDENT(2) | JSON_EMBED);
	char *text = members ? xformat("{\n%s%s}\n", jetstream_section, members) : NULL;
	bool written = text ? bootstrap_write_text(directory, NATS_CONFIG, text, error)
	                    : fail(error, "cannot encode " NATS_CONFIG);

	free(text);
	free(members);
	return written;
}

bool bootstrap_write_nats(const char *directory, const struct join *frontend,
                          const struct nats_server *server, struct error *error)
{
	const struct authority authority = issuer_authority(frontend);
	json_t *config =
		json_pack("{s:s,s:s,s:{s:i}}", "server_name", server->name, "listen",
	                  server->listen, "authorization", "timeout", 2 * HANDSHAKE_SECONDS);

	json_object_update_new(
		config, accounts_configuration(frontend->nats_secret, DATA_DIRECTORY "/accounts"));
	bool written = directory_create(directory, error) &&
	               (!server->hosts ||
	                add_tls(config, directory, "nats.pem", &authority, server->hosts, error)) &&
	               (!server->routes || add_routes(config, directory, server, error)) &&
	               write_config(directory, config, error);
	json_decref(config);
	return written;
}

static void export(FILE *out, const char *variable, const char *value)
{
	if (!value)
		return;
	bool plain = !value[strspn(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	                                  "0123456789-_./:")];
	const char *quote = plain ? "" : "'";

	fprintf(out, "export %s=%s", variable, quote);
	for (; *value; value++)
		fputs(*value == '\'' ? "'\\''" : (char[]){*value, '\0'}, out);
	fprintf(out, "%s\n", quote);
}

bool bootstrap_write_env(const char *directory, const char *url, const char *admin_key,
                         const char *api_key, bool secure, struct error *error)
{
	char *ca = xformat("%s/" CA_FILE, directory);
	char *text = NULL;
	FILE *out = open_memstream(&text, &(size_t){0});

	export(out, "KVYARD_URL", url);
	export(out, "KVYARD_ADMIN_KEY", admin_key);
	export(out, "KVYARD_API_KEY", api_key);
	export(out, "KVYARD_CA", secure ? ca : NULL);
	fclose(out);
	bool written = bootstrap_write_text(directory, "env", text, error);
	free(text);
	free(ca);
	return written;
}

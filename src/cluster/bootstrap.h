/* A new cluster's secrets, and the files that `init` and `up` make of them. */
#pragma once

#include "trust/issuer.h"

#define NATS_MEMBER "nats" /* in the certificates of the servers that kvyard configures */
#define NATS_CONFIG "nats.conf"
#define CA_FILE "ca.pem"

/* Adds admin_key, ca_key, ca and nats_secret to the object, where they are missing. */
void bootstrap_make_secrets(json_t *secrets);
/* A frontend's join file with those texts, but for its addresses and NATS user. */
struct join bootstrap_join(const json_t *secrets);

struct nats_server {
	const char *name;
	const char *listen;
	const char *hosts; /* for its certificate, separated by commas; NULL for no TLS */

	/* For one of several. */
	const char *route_listen;
	const char *route_hosts; /* like hosts */
	json_t *routes;          /* HOST:PORT of the others */
	/* Not the cluster's CA, or a worker's certificate would do for a server's. */
	const struct authority *route_authority;
	const char *route_password;
};

/* nats.conf and what it names. The server must run in that directory. */
bool bootstrap_write_nats(const char *directory, const struct join *frontend,
                          const struct nats_server *server, struct error *error);
bool bootstrap_write_text(const char *directory, const char *name, const char *text,
                          struct error *error);
/* `export` lines. api_key may be NULL. KVYARD_CA is among them if `secure`. */
bool bootstrap_write_env(const char *directory, const char *url, const char *admin_key,
                         const char *api_key, bool secure, struct error *error);

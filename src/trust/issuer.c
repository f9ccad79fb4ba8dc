#include "trust/issuer.h"
#include "base/net.h"

#include <string.h>

struct nats_user nats_user_new(const char *nats_secret, const char *node, uint64_t edition)
{
	const struct nkey key = nkey_new_user();

	return (struct nats_user){nkey_public_text(&key), nkey_seed_text(&key),
	                          nats_secret ? accounts_user_jwt(nats_secret, &key, node, edition)
	                                      : NULL};
}

void nats_user_finish(struct nats_user *user)
{
	free(user->public_key);
	free(user->seed);
	free(user->jwt);
}

json_t *nats_user_entry(const struct nats_user *user, const char *node)
{
	return json_pack("{s:s,s:o*}", "nkey", user->public_key, "permissions",
	                 node ? accounts_worker_rights(node) : NULL);
}

struct authority issuer_authority(const struct join *frontend)
{
	return (struct authority){frontend->identity.authority, frontend->ca_key};
}

char *issuer_certify(const struct join *frontend, const Kvy__Node *node, kvy_duration lifetime,
                     struct error *error)
{
	const struct authority authority = issuer_authority(frontend);

	return certificate_issue(&authority, node->public_key,
	                         (struct subject_names){node->name, node->host}, lifetime, error);
}

char *issuer_listen_address(const char *host, const char *port)
{
	bool six = strchr(host, ':');

	if (net_is_loopback(host))
		return xformat(six ? "[%s]:%s" : "%s:%s",
		               strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, port);
	return xformat(six ? "[::]:%s" : "0.0.0.0:%s", port);
}

/* In place of src/trust/{issuer,certificate}.c and src/bus/accounts.c: credentials are numbers. */
#include "bus/accounts.h"
#include "fake/bus.h"
#include "trust/issuer.h"

#include <string.h>

static unsigned issued;

struct nats_user nats_user_new(UNUSED const char *nats_secret, UNUSED const char *node,
                               UNUSED uint64_t edition)
{
	char *name = xformat("user-%u", ++issued);

	return (struct nats_user){name, xstrdup(name), xstrdup("jwt")};
}

void nats_user_finish(struct nats_user *user)
{
	free(user->public_key);
	free(user->seed);
	free(user->jwt);
}

char *key_new(void)
{
	return xformat("key-%u", ++issued);
}

ProtobufCBinaryData key_public(const char *key)
{
	return (ProtobufCBinaryData){strlen(key), (uint8_t *)xstrdup(key)};
}

char *issuer_certify(UNUSED const struct join *frontend, UNUSED const Kvy__Node *node,
                     UNUSED kvy_duration lifetime, UNUSED struct error *error)
{
	return xstrdup("certificate");
}

char *issuer_listen_address(const char *host, const char *port)
{
	return xformat("%s:%s", host, port);
}

bool accounts_revoke(UNUSED const struct bus_login *login,
                     UNUSED const struct credentials *credentials, const struct words *users,
                     struct error *error)
{
	const struct sim_host *host = sim_current();

	if (host->crashed || host->link != LINK_UP || host->split) {
		sim_block(2 * SECOND);
		return fail(error, "NATS does not answer");
	}
	sim_block(MILLISECOND);
	for (size_t i = 0; i < users->count; i++)
		nats_revoke(users->items[i]);
	return true;
}

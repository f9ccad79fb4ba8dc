#include "bus/accounts.h"
#include "bus/internal.h"

#include <string.h>

#define FIRST_VERSION 1
#define UPDATE_TIMEOUT_MS 3000
#define UNLIMITED (-1)

static struct nkey derive(const char *secret, enum nkey_role role, const char *purpose)
{
	char *text = xformat("kvyard/1/nats/%s/%s", purpose, secret);
	struct nkey key = {role, digest_of(text, strlen(text))};

	free(text);
	return key;
}

static struct nkey operator_key(const char *secret)
{
	return derive(secret, NKEY_OPERATOR, "operator");
}

static struct nkey cluster_account(const char *secret)
{
	return derive(secret, NKEY_ACCOUNT, "cluster");
}

static struct nkey system_account(const char *secret)
{
	return derive(secret, NKEY_ACCOUNT, "system");
}

json_t *accounts_worker_rights(const char *node)
{
	json_t *publish = json_array();
	json_t *subscribe = json_array();

	for (enum topic topic = 0; topic < TOPIC_COUNT; topic++) {
		if (topic_is_sent_by(topic, MEMBER_WORKER))
			json_array_append_new(publish,
			                      json_string(subject_for(topic, "*", node).text));
		if (topic_is_heard_by(topic, MEMBER_WORKER))
			json_array_append_new(subscribe,
			                      json_string(subject_for(topic, node, "*").text));
	}
	return json_pack("{s:{s:o},s:{s:o}}", "publish", "allow", publish, "subscribe", "allow",
	                 subscribe);
}

/* In a JWT, a limit that is left out is 0. */
static json_t *no_limits(void)
{
	return json_pack("{s:i,s:i,s:i}", "subs", UNLIMITED, "data", UNLIMITED, "payload",
	                 UNLIMITED);
}

char *accounts_user_jwt(const char *secret, const struct nkey *user, const char *node)
{
	const struct nkey account = cluster_account(secret);
	json_t *claims = no_limits();

	if (node) {
		json_t *rights = accounts_worker_rights(node);

		json_object_set(claims, "pub", json_object_get(rights, "publish"));
		json_object_set(claims, "sub", json_object_get(rights, "subscribe"));
		json_decref(rights);
	}
	return nkey_jwt(&account, user, node ? node : "frontend", FIRST_VERSION, claims);
}

static json_t *account_claims(void)
{
	json_t *limits = no_limits();

	json_object_set_new(limits, "conn", json_integer(UNLIMITED));
	return json_pack("{s:o}", "limits", limits);
}

/* Revocations are never taken back, so their count orders the versions. */
static char *cluster_jwt(const char *secret, char *const *revoked, size_t count)
{
	const struct nkey signer = operator_key(secret), account = cluster_account(secret);
	json_t *claims = account_claims();
	json_t *revocations = json_object();

	json_object_update_new(json_object_get(claims, "limits"),
	                       json_pack("{s:i,s:i,s:i,s:i}", "mem_storage", UNLIMITED,
	                                 "disk_storage", UNLIMITED, "streams", UNLIMITED,
	                                 "consumer", UNLIMITED));
	for (size_t i = 0; i < count; i++)
		json_object_set_new(revocations, revoked[i], json_integer(FIRST_VERSION));
	json_object_set_new(claims, "revocations", revocations);
	return nkey_jwt(&signer, &account, "kvyard", FIRST_VERSION + (json_int_t)count, claims);
}

json_t *accounts_configuration(const char *secret, const char *directory)
{
	const struct nkey signer = operator_key(secret);
	const struct nkey system = system_account(secret), cluster = cluster_account(secret);
	char *texts[] = {
		nkey_jwt(&signer, &signer, "kvyard", FIRST_VERSION, json_object()),
		nkey_public_text(&system),
		nkey_jwt(&signer, &system, "system", FIRST_VERSION, account_claims()),
		nkey_public_text(&cluster),
		cluster_jwt(secret, NULL, 0),
	};
	/* A server that was away asks the others for later versions at this interval. */
	json_t *configuration = json_pack(
		"{s:s,s:s,s:{s:s,s:s,s:s},s:{s:s,s:s}}", "operator", texts[0], "system_account",
		texts[1], "resolver", "type", "full", "dir", directory, "interval", "2s",
		"resolver_preload", texts[1], texts[2], texts[3], texts[4]);

	for (size_t i = 0; i < COUNT_OF(texts); i++)
		free(texts[i]);
	return configuration;
}

static bool update(natsConnection *connection, const char *jwt, struct error *error)
{
	natsMsg *reply = NULL;
	natsStatus status = natsConnection_RequestString(
		&reply, connection, "$SYS.REQ.CLAIMS.UPDATE", jwt, UPDATE_TIMEOUT_MS);

	if (status != NATS_OK)
		return fail(error, "NATS did not answer: %s", natsStatus_GetText(status));
	json_t *answer =
		json_loadb(natsMsg_GetData(reply), (size_t)natsMsg_GetDataLength(reply), 0, NULL);
	bool updated = json_object_get(answer, "data") ||
	               fail(error, "NATS answered %.*s", natsMsg_GetDataLength(reply),
	                    natsMsg_GetData(reply));
	json_decref(answer);
	natsMsg_Destroy(reply);
	return updated;
}

bool accounts_revoke(const char *secret, const struct bus_login *login, char *const *users,
                     size_t count, struct error *error)
{
	const struct nkey account = system_account(secret), user = nkey_new_user();
	char *seed = nkey_seed_text(&user);
	char *user_jwt = nkey_jwt(&account, &user, "revoker", FIRST_VERSION, no_limits());
	char *jwt = cluster_jwt(secret, users, count);
	struct bus_login revoker = *login;
	natsConnection *connection = NULL;

	revoker.seed = seed;
	revoker.jwt = user_jwt;
	natsOptions *options = login_options(&revoker, error);
	bool revoked = options && natsOptions_SetAllowReconnect(options, false) == NATS_OK &&
	               login_connect(&connection, options, error) == NATS_OK &&
	               update(connection, jwt, error);

	natsConnection_Destroy(connection);
	natsOptions_Destroy(options);
	free(jwt);
	free(user_jwt);
	free(seed);
	return revoked;
}

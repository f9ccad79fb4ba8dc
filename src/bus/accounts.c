#include "bus/accounts.h"
#include "bus/internal.h"

#include <string.h>

#define FIRST_VERSION 1
#define ANSWER_TIMEOUT_MS 3000
#define MAX_SERVER_ID 128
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

char *accounts_user_jwt(const char *secret, const struct nkey *user, const char *node,
                        uint64_t edition)
{
	const struct nkey account = cluster_account(secret);
	json_t *claims = no_limits();

	if (node) {
		json_t *rights = accounts_worker_rights(node);

		json_object_set(claims, "pub", json_object_get(rights, "publish"));
		json_object_set(claims, "sub", json_object_get(rights, "subscribe"));
		json_decref(rights);
	}
	return nkey_jwt(&account, user, node ? node : "frontend", (json_int_t)edition, claims);
}

static json_t *account_claims(void)
{
	json_t *limits = no_limits();

	json_object_set_new(limits, "conn", json_integer(UNLIMITED));
	return json_pack("{s:o}", "limits", limits);
}

/* Revocations are never taken back, so their count orders the versions. */
static char *cluster_jwt(const char *secret, const struct credentials *credentials,
                         const struct words *users)
{
	const struct nkey signer = operator_key(secret), account = cluster_account(secret);
	json_t *claims = account_claims();
	json_t *revocations = json_object();

	json_object_update_new(json_object_get(claims, "limits"),
	                       json_pack("{s:i,s:i,s:i,s:i}", "mem_storage", UNLIMITED,
	                                 "disk_storage", UNLIMITED, "streams", UNLIMITED,
	                                 "consumer", UNLIMITED));
	/* Each refuses the JWTs up to that edition, of one user or of all. */
	for (size_t i = 0; i < users->count; i++)
		json_object_set_new(revocations, users->items[i],
		                    json_integer((json_int_t)credentials->edition));
	if (credentials->floor > FIRST_VERSION)
		json_object_set_new(revocations, "*",
		                    json_integer((json_int_t)credentials->floor - 1));
	json_object_set_new(claims, "revocations", revocations);
	return nkey_jwt(&signer, &account, "kvyard",
	                FIRST_VERSION + (json_int_t)credentials->revoked, claims);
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
		cluster_jwt(secret, &(struct credentials){0}, &(struct words){0}),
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

/* The "data" of the answer, for the caller to free; or NULL. */
static json_t *request(natsConnection *connection, const char *subject, const char *body,
                       struct error *error)
{
	natsMsg *reply = NULL;
	natsStatus status =
		natsConnection_RequestString(&reply, connection, subject, body, ANSWER_TIMEOUT_MS);

	if (status != NATS_OK) {
		error_format(error, "NATS did not answer: %s", natsStatus_GetText(status));
		return NULL;
	}
	json_t *answer =
		json_loadb(natsMsg_GetData(reply), (size_t)natsMsg_GetDataLength(reply), 0, NULL);
	json_t *data = json_incref(json_object_get(answer, "data"));
	if (!data)
		error_format(error, "NATS answered %.*s", natsMsg_GetDataLength(reply),
		             natsMsg_GetData(reply));
	json_decref(answer);
	natsMsg_Destroy(reply);
	return data;
}

/* As a user of the system account. With to_server, the subject is one of that server's own. */
static json_t *ask_system(struct bus_login login, bool to_server, const char *verb,
                          const char *body, struct error *error)
{
	const struct nkey account = system_account(login.secret), user = nkey_new_user();
	char *seed = nkey_seed_text(&user);
	char *jwt = nkey_jwt(&account, &user, "frontend", FIRST_VERSION, no_limits());
	natsConnection *connection = NULL;
	char server[MAX_SERVER_ID] = "";
	json_t *data = NULL;

	login.seed = seed;
	login.jwt = jwt;
	if (login_once(&connection, &login, error) == NATS_OK) {
		natsConnection_GetConnectedServerId(connection, server, sizeof(server));
		char *subject = to_server ? xformat("$SYS.REQ.SERVER.%s.%s", server, verb)
		                          : xformat("$SYS.REQ.%s", verb);

		data = request(connection, subject, body, error);
		free(subject);
	}
	natsConnection_Destroy(connection);
	free(jwt);
	free(seed);
	return data;
}

bool accounts_revoke(const struct bus_login *login, const struct credentials *credentials,
                     const struct words *users, struct error *error)
{
	char *jwt = cluster_jwt(login->secret, credentials, users);
	json_t *data = ask_system(*login, false, "CLAIMS.UPDATE", jwt, error);
	bool revoked = data != NULL;

	json_decref(data);
	free(jwt);
	return revoked;
}

json_t *accounts_ask_server(const struct bus_login *login, const char *endpoint)
{
	struct error ignored;

	return login->secret ? ask_system(*login, true, endpoint, "", &ignored) : NULL;
}

bool accounts_find_fault(const struct bus_login *login, struct error *fault)
{
	json_t *health = accounts_ask_server(login, "HEALTHZ");
	const char *words = json_string_value(json_object_get(health, "error"));

	error_format(fault, "%s", words ? words : "");
	json_decref(health);
	return *fault->message;
}

#include "trust/join.h"
#include "base/endpoint.h"
#include "base/file.h"
#include "base/text.h"
#include "base/words.h"
#include "bus/accounts.h"
#include "trust/document.h"

#include <string.h>

#define KIND "kvyard_join"
#define BOTH (MEMBER_FRONTEND | MEMBER_WORKER)
#define AT(field) offsetof(struct join, field)

static const struct join_field {
	const char *name;
	size_t offset;
	unsigned needed_by;
} fields[] = {
	{"name", AT(name), BOTH},
	{"nats_url", AT(login.url), BOTH},
	{"encryption", AT(encryption), 0},
	{"listen", AT(listen), 0},
	{"advertise", AT(advertise), 0},
	{"labels", AT(labels), 0},
	{"admin_key", AT(admin_key), MEMBER_FRONTEND},
	{"nats_secret", AT(nats_secret), 0},
	{"nats_seed", AT(login.seed), BOTH},
	{"nats_jwt", AT(login.jwt), 0},
	{"nats_name", AT(login.server_name), 0},
	{"nats_ca", AT(login.authority), 0},
	{"ca", AT(identity.authority), BOTH},
	{"ca_key", AT(ca_key), MEMBER_FRONTEND},
	{"certificate", AT(identity.certificate), MEMBER_WORKER},
	{"key", AT(identity.key), MEMBER_WORKER},
};

static const char **text_at(const struct join *join, const struct join_field *field)
{
	return (const char **)((char *)join + field->offset);
}

/* The JWT in a frontend's file from 0.1.0 is of the first edition, which a floor would shut out. */
static void renew_frontend_jwt(struct join *join)
{
	struct nkey user;

	if (!join->nats_secret || !nkey_read_user(join->login.seed, &user))
		return;
	char *jwt = accounts_user_jwt(join->nats_secret, &user, NULL, FRONTEND_EDITION);
	json_object_set_new(join->document, "nats_jwt", json_string(jwt));
	join->login.jwt = document_text(join->document, "nats_jwt");
	free(jwt);
}

bool join_read(const char *path, enum member_kind kind, struct join *join, struct error *error)
{
	*join = (struct join){.document = document_read(path, KIND, error)};
	if (!join->document)
		return false;
	for (const struct join_field *field = fields; field < fields + COUNT_OF(fields); field++) {
		const json_t *value = json_object_get(join->document, field->name);

		*text_at(join, field) = json_string_length(value) ? json_string_value(value) : NULL;
	}
	join->login.secret = join->nats_secret;
	if (!join->name || !member_name_is_valid(join->name))
		return fail(error, "%s has no valid 'name'", path);
	enum member_kind found =
		strcmp(join->name, JOIN_FRONTEND) == 0 ? MEMBER_FRONTEND : MEMBER_WORKER;
	if (!(found & kind))
		return fail(error, "%s is not a %s's join file; %s", path,
		            kind == MEMBER_WORKER ? "worker" : "frontend",
		            kind == MEMBER_WORKER ? "`kvyard node add` writes those"
		                                  : "`kvyard init` writes that");
	for (const struct join_field *field = fields; field < fields + COUNT_OF(fields); field++)
		if (field->needed_by & found && !*text_at(join, field))
			return fail(error, "%s has no '%s'", path, field->name);
	if (found == MEMBER_FRONTEND)
		renew_frontend_jwt(join);
	return !join->admin_key || text_check_key(join->admin_key, error) ||
	       fail_within(error, "the 'admin_key' of %s", path);
}

void join_finish(struct join *join)
{
	json_decref(join->document);
}

json_t *join_document(const struct join *join)
{
	json_t *document = document_new(KIND);

	for (const struct join_field *field = fields; field < fields + COUNT_OF(fields); field++)
		if (*text_at(join, field))
			json_object_set_new(document, field->name,
			                    json_string(*text_at(join, field)));
	return document;
}

bool join_write(const char *path, const struct join *join, struct error *error)
{
	json_t *document = join_document(join);
	bool written = document_write(path, document, error);

	json_decref(document);
	return written;
}

bool join_nats_address(const char *list, struct host_port *address, bool *secure,
                       struct error *error)
{
	struct words urls = {0};
	struct host_port each;

	words_add_list(&urls, list);
	bool valid = urls.count > 0;
	for (size_t i = 0; i < urls.count && valid; i++) {
		const char *url = text_lower(urls.items[i]);
		bool tls = strncmp(url, "tls://", strlen("tls://")) == 0;

		urls.items[i][url_base_length(url)] = '\0';
		valid = (tls || strncmp(url, "nats://", strlen("nats://")) == 0) &&
		        (i == 0 || tls == *secure) &&
		        net_parse(strchr(url, ':') + strlen("://"), "4222", &each, error);
		*secure = tls;
		if (valid && (i == 0 || net_is_loopback(address->host)))
			*address = each;
	}
	words_finish(&urls);
	/* The text is not repeated, since it may hold a password. */
	return valid ||
	       fail(error, "NATS needs URLs like tls://host:4222 or nats://127.0.0.1:4222, "
	                   "all with one scheme and no password, separated by commas");
}

bool join_check_nats(const char *list, const struct settings *settings, struct host_port *address,
                     struct error *error)
{
	bool secure;

	return join_nats_address(list, address, &secure, error) &&
	       (secure || !encryption_is_needed(settings, address->host) ||
	        fail(error,
	             "keys and prompts would reach NATS at %s unencrypted; use tls://, or allow it "
	             "with --encryption never",
	             address->host));
}

bool join_take_creds(json_t *document, const char *path, struct error *error)
{
	char *text = file_read(path, MIB, NULL, error);
	const char *jwt = NULL, *seed = NULL;
	struct nkey ignored;
	char *rest = text;

	if (!text)
		return false;
	for (const char *word; (word = strsep(&rest, " \t\r\n"));) {
		if (strncmp(word, "eyJ", strlen("eyJ")) == 0)
			jwt = word;
		else if (nkey_read_user(word, &ignored))
			seed = word;
	}
	bool taken = jwt && seed &&
	             json_object_set_new(document, "nats_jwt", json_string(jwt)) == 0 &&
	             json_object_set_new(document, "nats_seed", json_string(seed)) == 0;
	free(text);
	return taken || fail(error, "%s does not hold a NATS user's JWT and seed", path);
}

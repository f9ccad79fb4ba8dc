#include "frontend/policy/access.h"
#include "base/text.h"
#include "base/words.h"
#include "frontend/policy/dispatch.h"

#include <endian.h>
#include <strings.h>

#define BUILTIN_PATHS 4

/* None of these keeps a conversation, reads a file or administers the server. */
static char *const usual_paths[] = {
	"/v1/completions",        "/v1/chat/completions",
	"/v1/embeddings",         "/v1/rerank",
	"/v1/audio/speech",       "/v1/audio/transcriptions",
	"/v1/audio/translations", "/v1/images/generations",
	"/v1/images/edits",
};

bool access_allows_tenant(const Kvy__ModelSpec *spec, ProtobufCBinaryData tenant_id)
{
	const Kvy__Server *server = spec->server;

	return !server || server->sharing == KVY__SERVER__SHARING__SALTED ||
	       server->sharing == KVY__SERVER__SHARING__STATELESS ||
	       bytes_equal(server->tenant_id, tenant_id);
}

bool access_allows_model(const Kvy__Tenant *tenant, const char *model)
{
	for (size_t i = 0; i < tenant->n_models; i++)
		if (strcasecmp(tenant->models[i], model) == 0)
			return true;
	return tenant->n_models == 0;
}

/* Only the admin's labels count: a worker could claim any. */
bool access_allows_member(const Kvy__Tenant *tenant, const Kvy__Node *member)
{
	for (size_t i = 0; i < tenant->n_selector; i++)
		if (!member ||
		    !words_contain(member->labels, member->n_labels, tenant->selector[i]))
			return false;
	return true;
}

bool access_allows_node(const Kvy__Tenant *tenant, const struct node *node)
{
	return !tenant || access_allows_member(tenant, node->record ? node->record->value : NULL);
}

bool access_allows_path(const Kvy__ModelSpec *spec, const char *path)
{
	const Kvy__Server *server = spec->server;

	return words_contain(usual_paths, server ? COUNT_OF(usual_paths) : BUILTIN_PATHS, path) ||
	       (server && words_contain(server->paths, server->n_paths, path));
}

bool access_knows_path(const struct frontend *frontend, const char *path)
{
	if (words_contain(usual_paths, COUNT_OF(usual_paths), path))
		return true;
	RECORDS_EACH (record, frontend->records, RECORD_MODEL)
		if (access_allows_path(serving_spec(record->value), path))
			return true;
	return false;
}

struct digest access_salt_key(const Kvy__Tenant *tenant)
{
	struct {
		struct digest secret;
		uint64_t epoch;
	} seed = {digest_of(tenant->peer_key.data, tenant->peer_key.len), htole64(tenant->epoch)};

	return digest_of(&seed, sizeof(seed));
}

char *access_salt(const struct digest *key, const struct request_body *body)
{
	const char *domain = body->domain ? body->domain : "";
	struct digest seed[2] = {*key, digest_of(domain, strlen(domain))};

	if (body->bypasses_cache)
		random_fill(&seed[1], sizeof(seed[1]));
	struct digest salt = digest_of(seed, sizeof(seed));
	return text_hex(salt.bytes, DIGEST_SIZE);
}

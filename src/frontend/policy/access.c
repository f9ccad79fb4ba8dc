#include "frontend/policy/access.h"
#include "base/message.h"
#include "base/words.h"
#include "frontend/state/revisions.h"

#define BUILTIN_PATHS 7

/* None of these keeps a conversation, reads a file or administers the server. */
static char *const usual_paths[] = {
	"/v1/completions",
	"/v1/chat/completions",
	"/v1/responses",
	"/v1/messages",
	"/v1/messages/count_tokens",
	"/v1/embeddings",
	"/v1/rerank",
	"/v1/audio/speech",
	"/v1/audio/transcriptions",
	"/v1/audio/translations",
	"/v1/images/generations",
	"/v1/images/edits",
};

bool access_allows_tenant(const Kvy__ModelSpec *spec, ProtobufCBinaryData tenant_id)
{
	const Kvy__Server *server = spec->server;

	return !server || server->sharing == KVY__SERVER__SHARING__SALTED ||
	       server->sharing == KVY__SERVER__SHARING__STATELESS ||
	       bytes_equal(server->tenant_id, tenant_id);
}

bool access_allows_model(const Kvy__Tenant *tenant, const Kvy__Model *model)
{
	for (size_t i = 0; i < tenant->n_models; i++)
		if (model_name_like(model, tenant->models[i]))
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
	return !tenant || access_allows_member(tenant, node_member(node));
}

bool spec_lists_path(const Kvy__ModelSpec *spec, const char *path)
{
	return spec->server && words_contain(spec->server->paths, spec->server->n_paths, path);
}

static bool allows_path(const Kvy__ModelSpec *spec, const char *path)
{
	const Kvy__Server *server = spec->server;

	return words_contain(usual_paths, server ? COUNT_OF(usual_paths) : BUILTIN_PATHS, path) ||
	       spec_lists_path(spec, path);
}

bool access_knows_path(const struct cluster *cluster, const char *path)
{
	if (words_contain(usual_paths, COUNT_OF(usual_paths), path))
		return true;
	RECORDS_EACH (record, cluster->records, RECORD_MODEL) {
		const struct model_revisions revisions = model_revisions(record->value);

		for (size_t i = 0; i < revisions.count; i++)
			if (allows_path(revisions.items[i].spec, path))
				return true;
	}
	return false;
}

bool spec_is_salted(const Kvy__ModelSpec *spec)
{
	return spec->server && spec->server->sharing == KVY__SERVER__SHARING__SALTED;
}

enum access_result access_check(const Kvy__ModelSpec *spec, const Kvy__Tenant *tenant,
                                const char *path, bool is_json)
{
	if (!access_allows_tenant(spec, tenant->id))
		return ACCESS_OTHER_TENANT;
	if (!allows_path(spec, path))
		return ACCESS_UNKNOWN_PATH;
	return !is_json && (!spec->server || spec_is_salted(spec)) ? ACCESS_NOT_JSON
	                                                           : ACCESS_ALLOWED;
}

#include "cluster/registration.h"
#include "base/log.h"
#include "bus/nkey.h"
#include "trust/document.h"

#include <string.h>

#define DEFAULT_TENANT "default"

static bool has_text(const json_t *object, const char *key, const char *text)
{
	const char *found = document_text(object, key);

	return found && strcmp(found, text) == 0;
}

const json_t *registration_find_node(const json_t *nodes, const char *name)
{
	json_t *node;
	size_t i;

	json_array_foreach (nodes, i, node)
		if (has_text(node, "name", name))
			return node;
	return NULL;
}

static bool is_current(const struct join *join, const json_t *node)
{
	struct nkey key;

	if (!nkey_read_user(join->login.seed, &key))
		return false;
	char *user = nkey_public_text(&key);
	bool current = has_text(node, "nats_user", user);
	free(user);
	return current;
}

bool register_worker(const struct plan *plan, struct admin_client *admin, const json_t *nodes,
                     const char *name, struct error *error)
{
	char *path = xformat("%s/%s.join", plan->directory, name);
	struct join join;
	bool registered;

	if (join_read(path, MEMBER_WORKER, &join, error) &&
	    is_current(&join, registration_find_node(nodes, name))) {
		join.login.url = plan->nats_url;
		join.listen = plan_address(plan, name);
		join.encryption = plan->settings->encryption;
		registered = join_write(path, &join, error);
	} else {
		json_t *added = admin_call(admin, "/admin/v1/nodes/add",
		                           json_pack("{s:s,s:s,s:s,s:b}", "name", name, "advertise",
		                                     "127.0.0.1", "listen",
		                                     plan_address(plan, name), "replace", true),
		                           error);

		registered = added && document_write(path, json_object_get(added, "join"), error);
		json_decref(added);
	}
	join_finish(&join);
	free(path);
	return registered;
}

/* The cluster holds only the key's digest, so the key itself is kept in the plan. */
bool register_tenant(struct plan *plan, struct admin_client *admin, struct error *error)
{
	struct admin_client tenant = *admin;

	tenant.key = plan_api_key(plan);
	if (tenant.key)
		json_decref(admin_call(&tenant, "/v1/models", NULL, error));
	if (tenant.key && tenant.status == 200)
		return true;
	json_t *made = admin_call(admin, "/admin/v1/tenants/add",
	                          json_pack("{s:s}", "name", DEFAULT_TENANT), error);
	if (!made && admin->status == 409) {
		log_warn("the saved key of tenant " DEFAULT_TENANT
		         " is no longer valid, so it gets a new one");
		made = admin_call(admin, "/admin/v1/tenants/rotate",
		                  json_pack("{s:s}", "name", DEFAULT_TENANT), error);
	}
	bool saved = made && plan_set_api_key(plan, document_text(made, "api_key"), error);
	json_decref(made);
	return saved;
}

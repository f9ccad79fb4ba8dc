/* Who may send what to a model. An engine's own cache must never cross tenants. */
#pragma once

#include "frontend/state/cluster.h"

enum access_result {
	ACCESS_ALLOWED,
	ACCESS_OTHER_TENANT,
	ACCESS_UNKNOWN_PATH,
	ACCESS_NOT_JSON,
};

bool access_allows_tenant(const Kvy__ModelSpec *spec, ProtobufCBinaryData tenant_id);
/* By the tenant's list of models, which may name one by an alias. */
bool access_allows_model(const Kvy__Tenant *tenant, const Kvy__Model *model);
/* Whether the tenant's requests and blocks may go there. With no tenant, any node will do. */
bool access_allows_node(const Kvy__Tenant *tenant, const struct node *node);
bool access_allows_member(const Kvy__Tenant *tenant, const Kvy__Node *member);
/* Whether the path is an inference path of any engine or model. */
bool access_knows_path(const struct cluster *cluster, const char *path);
/* Whether this revision of a model takes the request. */
enum access_result access_check(const Kvy__ModelSpec *spec, const Kvy__Tenant *tenant,
                                const char *path, bool is_json);

/* Whether the admin has said that the engine has this route itself. */
bool spec_lists_path(const Kvy__ModelSpec *spec, const char *path);
bool spec_is_salted(const Kvy__ModelSpec *spec);

/* Who may send what to a model. An engine's own cache must never cross tenants. */
#pragma once

#include "frontend/api/request_body.h"
#include "frontend/state/nodes.h"

bool access_allows_tenant(const Kvy__ModelSpec *spec, ProtobufCBinaryData tenant_id);
/* By the tenant's list of models. */
bool access_allows_model(const Kvy__Tenant *tenant, const char *model);
/* Whether the tenant's requests and blocks may go there. With no tenant, any node will do. */
bool access_allows_node(const Kvy__Tenant *tenant, const struct node *node);
bool access_allows_member(const Kvy__Tenant *tenant, const Kvy__Node *member);
bool access_allows_path(const Kvy__ModelSpec *spec, const char *path);
/* Whether the path is an inference path of any engine or model. */
bool access_knows_path(const struct frontend *frontend, const char *path);
/*
 * A secret of the tenant, from which the salts for other engines are made. It changes on a purge.
 */
struct digest access_salt_key(const Kvy__Tenant *tenant);
/* The cache_salt for an engine that honours one, for the caller to free. */
char *access_salt(const struct digest *key, const struct request_body *body);

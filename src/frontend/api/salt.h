/* The cache_salt that keeps tenants apart in another engine's own cache. */
#pragma once

#include "frontend/api/request_body.h"

#include "state.pb-c.h"

/* A secret of the tenant, from which its salts are made. It changes on a purge. */
struct digest salt_key_of(const Kvy__Tenant *tenant);
/* For the caller to free. */
char *salt_for(const struct digest *key, const struct request_body *body);

/* A tenant's API keys as one list, with the default key first. */
#pragma once

#include "base/message.h"

#include "state.pb-c.h"

#define DEFAULT_KEY_NAME "default"
#define MAX_KEY_NAME_BYTES 64
/* Both leave out default keys. With the second, every tenant still fits in one TenantTable. */
#define MAX_KEYS_OF_TENANT 100
#define MAX_KEYS_OF_CLUSTER 50000

/* Each entry points into the tenant. */
static inline Kvy__TenantKey tenant_default_key(const Kvy__Tenant *tenant)
{
	Kvy__TenantKey key = KVY__TENANT_KEY__INIT;

	if (tenant->default_key && bytes_equal(tenant->default_key->digest, tenant->key_digest))
		key = *tenant->default_key;
	key.name = (char *)DEFAULT_KEY_NAME;
	key.digest = tenant->key_digest;
	return key;
}

static inline size_t tenant_key_count(const Kvy__Tenant *tenant)
{
	return 1 + tenant->n_keys;
}

static inline Kvy__TenantKey tenant_key_at(const Kvy__Tenant *tenant, size_t index)
{
	return index ? *tenant->keys[index - 1] : tenant_default_key(tenant);
}

static inline bool key_has_expired(int64_t expires, int64_t unix_ms)
{
	return expires && unix_ms / 1000 >= expires;
}

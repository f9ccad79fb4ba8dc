#include "worker/blocks/keyring.h"
#include "base/table.h"
#include "base/text.h"
#include "records/tenant_keys.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define GRANT_AFTERLIFE (30 * SECOND)
/* Finds a key's entry. The whole digest is then compared in constant time. */
#define INDEXED_BYTES 12

struct keyring_tenant {
	char *name;
	struct store_owner owner;
	struct digest peer_key;
	struct keyring_key *keys;
	UT_hash_handle by_id;
};

struct keyring_key {
	struct digest digest;
	const struct keyring_tenant *tenant;
	int64_t expires;
	UT_hash_handle by_key;
};

struct keyring_grant {
	struct digest digest;
	struct store_owner owner;
	char *domain;
	kvy_time end;
	UT_hash_handle hh;
	struct keyring_grant *prev, *next; /* among the ended, oldest first */
};

struct keyring {
	pthread_rwlock_t lock;
	struct keyring_tenant *tenants; /* NULL until the first table */
	size_t tenant_count;
	struct keyring_tenant *by_id;
	struct keyring_key *by_key;
	struct keyring_grant *grants, *ended;
	/* Every request reads these two, so they stay out of the line that the lock writes. */
	char gap[64];
	_Atomic uint64_t table; /* counts them */
	_Atomic kvy_time trusted_until;
};

struct keyring *keyring_create(void)
{
	struct keyring *keyring = xcalloc(1, sizeof(*keyring));

	pthread_rwlock_init(&keyring->lock, NULL);
	keyring->trusted_until = INT64_MAX;
	return keyring;
}

static void drop_tenants(struct keyring *keyring)
{
	HASH_CLEAR(by_id, keyring->by_id);
	HASH_CLEAR(by_key, keyring->by_key);
	for (size_t i = 0; i < keyring->tenant_count; i++) {
		free(keyring->tenants[i].name);
		free(keyring->tenants[i].keys);
	}
	free(keyring->tenants);
	keyring->tenant_count = 0;
}

static void grant_free(struct keyring_grant *grant)
{
	free(grant->domain);
	free(grant);
}

void keyring_destroy(struct keyring *keyring)
{
	struct keyring_grant *grant, *next;

	if (!keyring)
		return;
	TABLE_DRAIN (keyring->grants, grant, next)
		grant_free(grant);
	drop_tenants(keyring);
	pthread_rwlock_destroy(&keyring->lock);
	free(keyring);
}

bool tenant_is_usable(const Kvy__Tenant *tenant)
{
	return tenant->id.len == TENANT_ID_SIZE && tenant->key_digest.len == DIGEST_SIZE &&
	       tenant->peer_key.len == DIGEST_SIZE && *tenant->name &&
	       strlen(tenant->name) <= KVY_MAX_FIELD_BYTES;
}

static void add_keys(struct keyring *keyring, struct keyring_tenant *tenant,
                     const Kvy__Tenant *given)
{
	tenant->keys = xcalloc(tenant_key_count(given), sizeof(*tenant->keys));
	for (size_t i = 0; i < tenant_key_count(given); i++) {
		Kvy__TenantKey entry = tenant_key_at(given, i);
		struct keyring_key *key = &tenant->keys[i];

		if (entry.digest.len != DIGEST_SIZE)
			continue;
		key->tenant = tenant;
		key->expires = entry.expires;
		memcpy(key->digest.bytes, entry.digest.data, DIGEST_SIZE);
		HASH_ADD(by_key, keyring->by_key, digest, INDEXED_BYTES, key);
	}
}

static void add_tenant(struct keyring *keyring, const Kvy__Tenant *given)
{
	struct keyring_tenant *tenant = &keyring->tenants[keyring->tenant_count++];

	tenant->name = text_lower(xstrdup(given->name));
	tenant->owner.epoch = given->epoch;
	memcpy(tenant->owner.tenant_id, given->id.data, TENANT_ID_SIZE);
	memcpy(tenant->peer_key.bytes, given->peer_key.data, DIGEST_SIZE);
	HASH_ADD(by_id, keyring->by_id, owner.tenant_id, TENANT_ID_SIZE, tenant);
	add_keys(keyring, tenant, given);
}

void keyring_set_tenants(struct keyring *keyring, const Kvy__TenantTable *table)
{
	pthread_rwlock_wrlock(&keyring->lock);
	keyring->table++;
	drop_tenants(keyring);
	keyring->tenants = xcalloc(table->n_tenants + 1, sizeof(*keyring->tenants));
	for (size_t i = 0; i < table->n_tenants; i++)
		if (tenant_is_usable(table->tenants[i]))
			add_tenant(keyring, table->tenants[i]);
	pthread_rwlock_unlock(&keyring->lock);
}

void keyring_trust_until(struct keyring *keyring, kvy_time end)
{
	keyring->trusted_until = end;
}

static const struct keyring_tenant *tenant_with_id(struct keyring *keyring, const uint8_t *id)
{
	struct keyring_tenant *tenant;

	HASH_FIND(by_id, keyring->by_id, id, TENANT_ID_SIZE, tenant);
	return tenant;
}

static const struct keyring_tenant *tenant_in_epoch(struct keyring *keyring,
                                                    const struct store_owner *owner)
{
	const struct keyring_tenant *tenant = tenant_with_id(keyring, owner->tenant_id);

	return tenant && tenant->owner.epoch == owner->epoch ? tenant : NULL;
}

static const struct keyring_key *find_key(struct keyring *keyring, const struct digest *digest)
{
	struct keyring_key *key;

	HASH_FIND(by_key, keyring->by_key, digest, INDEXED_BYTES, key);
	return key && digest_matches(&key->digest, digest, DIGEST_SIZE) ? key : NULL;
}

static struct keyring_grant *live_grant(struct keyring *keyring, const struct digest *digest)
{
	struct keyring_grant *grant;

	HASH_FIND(hh, keyring->grants, digest, INDEXED_BYTES, grant);
	return grant && digest_matches(&grant->digest, digest, DIGEST_SIZE) &&
	                       clock_now() < grant->end
	               ? grant
	               : NULL;
}

static void forget_expired_grants(struct keyring *keyring)
{
	for (kvy_time now = clock_now();
	     keyring->grants && keyring->ended && keyring->ended->end <= now;) {
		struct keyring_grant *grant = keyring->ended;

		DL_DELETE(keyring->ended, grant);
		HASH_DEL(keyring->grants, grant);
		grant_free(grant);
	}
}

bool keyring_grant(struct keyring *keyring, const uint8_t tenant_id[TENANT_ID_SIZE],
                   const char *domain, char grant[GRANT_SIZE])
{
	char *secret = random_secret("kvg_");

	snprintf(grant, GRANT_SIZE, "%s", secret);
	free(secret);
	pthread_rwlock_wrlock(&keyring->lock);
	forget_expired_grants(keyring);
	const struct keyring_tenant *tenant = tenant_with_id(keyring, tenant_id);
	if (tenant) {
		struct keyring_grant *made = xmalloc(sizeof(*made));

		*made = (struct keyring_grant){.digest = digest_of(grant, strlen(grant)),
		                               .owner = tenant->owner,
		                               .domain = xstrdup(domain ? domain : ""),
		                               .end = INT64_MAX};
		HASH_ADD(hh, keyring->grants, digest, INDEXED_BYTES, made);
	}
	pthread_rwlock_unlock(&keyring->lock);
	return tenant != NULL;
}

void keyring_end_grant(struct keyring *keyring, const char *grant)
{
	struct digest digest = digest_of(grant, strlen(grant));

	pthread_rwlock_wrlock(&keyring->lock);
	struct keyring_grant *ending = live_grant(keyring, &digest);
	if (ending && ending->end == INT64_MAX) {
		ending->end = clock_now() + GRANT_AFTERLIFE;
		DL_APPEND(keyring->ended, ending);
	}
	pthread_rwlock_unlock(&keyring->lock);
}

static const struct keyring_tenant *tenant_of(struct keyring *keyring,
                                              const struct block_access *access)
{
	const struct keyring_tenant *tenant;
	const struct keyring_grant *grant;
	const struct keyring_key *key;

	switch (access->kind) {
	case ACCESS_KEY:
		key = find_key(keyring, &access->secret);
		return key ? key->tenant : NULL;
	case ACCESS_GRANT:
		grant = live_grant(keyring, &access->secret);
		return grant ? tenant_in_epoch(keyring, &grant->owner) : NULL;
	case ACCESS_PEER:
		tenant = tenant_in_epoch(keyring, &access->owner);
		return tenant && digest_matches(&tenant->peer_key, &access->secret, DIGEST_SIZE)
		               ? tenant
		               : NULL;
	default:
		return NULL;
	}
}

static kvy_status take_on(struct keyring *keyring, const struct keyring_tenant *tenant,
                          struct block_access *access)
{
	if (!keyring->tenants || clock_now() >= keyring->trusted_until)
		return KVY_MISS_UNAVAILABLE;
	if (!tenant)
		return KVY_UNAUTHORIZED;
	access->owner = tenant->owner;
	access->peer_key = tenant->peer_key;
	access->table = keyring->table;
	access->stands_until = INT64_MAX;
	if (access->kind == ACCESS_KEY) {
		const struct keyring_key *key = find_key(keyring, &access->secret);

		access->expires = key ? key->expires : 0;
	}
	if (access->kind == ACCESS_GRANT) {
		/* One that is ended from now on lasts at least this long. */
		const struct keyring_grant *grant = live_grant(keyring, &access->secret);

		access->stands_until = grant ? MIN(grant->end, clock_now() + GRANT_AFTERLIFE) : 0;
	}
	return KVY_OK;
}

static bool name_owner(const struct keyring_tenant *tenant, const struct keyring_grant *grant,
                       const kvy_identity *id, struct owner_names *names)
{
	const char *domain = grant ? grant->domain : id->domain;

	if ((*id->tenant && strcasecmp(id->tenant, tenant->name) != 0) ||
	    (*id->domain && strcmp(id->domain, domain) != 0) ||
	    strlen(domain) > KVY_MAX_FIELD_BYTES)
		return false;
	memcpy(names->tenant, tenant->name, strlen(tenant->name) + 1);
	memcpy(names->domain, domain, strlen(domain) + 1);
	return true;
}

static kvy_status check_expiry(const struct block_access *access, kvy_status status)
{
	bool expired = access->expires && key_has_expired(access->expires, clock_unix_ms());

	return status == KVY_OK && expired ? KVY_UNAUTHORIZED : status;
}

kvy_status keyring_admit(struct keyring *keyring, const char *key, const kvy_identity *id,
                         struct block_access *access, struct owner_names *names)
{
	*access = (struct block_access){.secret = digest_of(key, strlen(key))};
	pthread_rwlock_rdlock(&keyring->lock);
	const struct keyring_grant *grant = live_grant(keyring, &access->secret);
	access->kind = grant ? ACCESS_GRANT : ACCESS_KEY;
	const struct keyring_tenant *tenant = tenant_of(keyring, access);
	if (tenant && !name_owner(tenant, grant, id, names))
		tenant = NULL;
	kvy_status status = take_on(keyring, tenant, access);
	pthread_rwlock_unlock(&keyring->lock);
	return check_expiry(access, status);
}

kvy_status keyring_admit_peer(struct keyring *keyring, const struct peer_proof *proof,
                              struct block_access *access)
{
	*access = (struct block_access){
		.kind = ACCESS_PEER, .secret = proof->peer_key, .owner.epoch = proof->epoch};
	memcpy(access->owner.tenant_id, proof->tenant_id, TENANT_ID_SIZE);
	return keyring_check(keyring, access);
}

kvy_status keyring_recheck(struct keyring *keyring, struct block_access *access)
{
	kvy_time now = clock_now();

	if (access->kind != ACCESS_NONE && access->table == keyring->table &&
	    now < access->stands_until && now < keyring->trusted_until)
		return KVY_OK;
	pthread_rwlock_rdlock(&keyring->lock);
	const struct keyring_tenant *tenant = tenant_of(keyring, access);
	if (tenant && memcmp(tenant->owner.tenant_id, access->owner.tenant_id, TENANT_ID_SIZE) != 0)
		tenant = NULL;
	kvy_status status = take_on(keyring, tenant, access);
	pthread_rwlock_unlock(&keyring->lock);
	return status;
}

kvy_status keyring_check(struct keyring *keyring, struct block_access *access)
{
	return check_expiry(access, keyring_recheck(keyring, access));
}

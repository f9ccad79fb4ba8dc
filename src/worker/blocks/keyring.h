/* Who may use the block service: tenants' keys, engines' grants and peers. Thread-safe. */
#pragma once

#include "link/frame.h"
#include "worker/blocks/service.h"

/* What a connection has proved. It is checked again for every request. */
struct block_access {
	enum {
		ACCESS_NONE,
		ACCESS_KEY,
		ACCESS_GRANT,
		ACCESS_PEER,
	} kind;
	struct digest secret; /* of the key or the grant */
	int64_t expires;      /* of the key, in Unix time; 0 for never */
	struct store_owner owner;
	struct digest peer_key;
	/* Until then, and while that table is the latest, the check takes no lock. */
	kvy_time stands_until;
	uint64_t table;
};

struct owner_names {
	char tenant[KVY_MAX_FIELD_BYTES + 1];
	char domain[KVY_MAX_FIELD_BYTES + 1];
};

struct keyring *keyring_create(void);
void keyring_destroy(struct keyring *keyring);

void keyring_set_tenants(struct keyring *keyring, const Kvy__TenantTable *table);
void keyring_trust_until(struct keyring *keyring, kvy_time end);
bool keyring_grant(struct keyring *keyring, const uint8_t tenant_id[TENANT_ID_SIZE],
                   const char *domain, char grant[GRANT_SIZE]);
void keyring_end_grant(struct keyring *keyring, const char *grant);

/* Whether the key may act as the owner that id declares, and that owner's true names. */
kvy_status keyring_admit(struct keyring *keyring, const char *key, const kvy_identity *id,
                         struct block_access *access, struct owner_names *names);
kvy_status keyring_admit_peer(struct keyring *keyring, const struct peer_proof *proof,
                              struct block_access *access);
/* Whether it may start an operation. A key follows its tenant into a new epoch; nothing else does.
 */
kvy_status keyring_check(struct keyring *keyring, struct block_access *access);
/* The same for an operation that is under way, which outlives the expiry of its key. */
kvy_status keyring_recheck(struct keyring *keyring, struct block_access *access);

/* Whether a table's entry has all that the block service needs. */
bool tenant_is_usable(const Kvy__Tenant *tenant);

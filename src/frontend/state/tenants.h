/* The tenants by key and by id, and which of them changed of late. */
#pragma once

#include "base/digest.h"
#include "records/records.h"
#include "records/tenant_keys.h"

#define MAX_TENANTS 20000
#define TENANT_ID_SIZE 16
#define TENANT_CHANGES_KEPT 1024

/* Empty when zeroed. */
struct tenant_index {
	struct indexed_tenant *by_record, *by_id;
	struct indexed_key *by_key;
	size_t named_keys; /* of all tenants, without the default ones */
	uint64_t changes;  /* so far, which is also the number of the next */
	uint8_t changed_ids[TENANT_CHANGES_KEPT][TENANT_ID_SIZE];
};

/* After each change of a tenant's record. */
void tenant_index_follow(struct tenant_index *index, const struct record *record);
void tenant_index_finish(struct tenant_index *index);

/*
 * Both may give NULL. Keys are looked up by digest, so the time taken says nothing about them.
 * A key that has expired still has its tenant.
 */
const Kvy__Tenant *tenant_by_key(const struct tenant_index *index, const struct digest *key);
const Kvy__Tenant *tenant_by_id(const struct tenant_index *index, ProtobufCBinaryData id);
/* The entry of a key for which tenant_by_key() gave that tenant. */
Kvy__TenantKey tenant_key_with_digest(const Kvy__Tenant *tenant, const struct digest *key);
/* Whether a key that the cluster made seems to have been pasted into the text. */
bool holds_api_key(const char *text);

/* Whether the change of that number, and so every later one, is still known. */
bool tenant_change_is_kept(const struct tenant_index *index, uint64_t number);
ProtobufCBinaryData tenant_changed_id(const struct tenant_index *index, uint64_t number);

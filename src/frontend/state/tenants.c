#include "frontend/state/tenants.h"

#define PASTED_KEY_DIGITS 24 /* half of a key's */

struct indexed_key {
	const struct record *record;
	struct digest digest;
	UT_hash_handle hh;
};

struct indexed_tenant {
	const struct record *record;
	uint64_t revision;
	uint8_t id[TENANT_ID_SIZE];
	UT_hash_handle hh, id_handle;
	size_t key_count;
	struct indexed_key keys[];
};

static void note_change(struct tenant_index *index, const uint8_t id[TENANT_ID_SIZE])
{
	memcpy(index->changed_ids[index->changes++ % TENANT_CHANGES_KEPT], id, TENANT_ID_SIZE);
}

static void add(struct tenant_index *index, const struct record *record)
{
	const Kvy__Tenant *tenant = record->value;
	struct indexed_tenant *entry =
		xmalloc(sizeof(*entry) + tenant_key_count(tenant) * sizeof(*entry->keys));

	*entry = (struct indexed_tenant){.record = record, .revision = record->revision};
	memcpy(entry->id, tenant->id.data, TENANT_ID_SIZE);
	HASH_ADD_PTR(index->by_record, record, entry);
	HASH_ADD(id_handle, index->by_id, id, TENANT_ID_SIZE, entry);
	for (size_t i = 0; i < tenant_key_count(tenant); i++) {
		ProtobufCBinaryData digest = tenant_key_at(tenant, i).digest;

		if (digest.len != DIGEST_SIZE)
			continue;
		struct indexed_key *key = &entry->keys[entry->key_count++];
		key->record = record;
		memcpy(key->digest.bytes, digest.data, DIGEST_SIZE);
		HASH_ADD(hh, index->by_key, digest, DIGEST_SIZE, key);
	}
	index->named_keys += entry->key_count - 1;
	note_change(index, entry->id);
}

void tenant_index_follow(struct tenant_index *index, const struct record *record)
{
	const Kvy__Tenant *tenant = record->value;
	bool is_whole =
		tenant && tenant->key_digest.len == DIGEST_SIZE && tenant->id.len == TENANT_ID_SIZE;
	struct indexed_tenant *old;

	HASH_FIND_PTR(index->by_record, &record, old);
	if (old && old->revision == record->revision)
		return;
	if (old && index->by_id) {
		if (!is_whole || memcmp(old->id, tenant->id.data, TENANT_ID_SIZE) != 0)
			note_change(index, old->id);
		HASH_DEL(index->by_record, old);
		for (size_t i = 0; i < old->key_count && index->by_key; i++)
			HASH_DEL(index->by_key, &old->keys[i]);
		index->named_keys -= old->key_count - 1;
		HASH_DELETE(id_handle, index->by_id, old);
		free(old);
	}
	if (is_whole)
		add(index, record);
}

void tenant_index_finish(struct tenant_index *index)
{
	struct indexed_tenant *entry, *next;

	HASH_CLEAR(hh, index->by_key);
	HASH_CLEAR(id_handle, index->by_id);
	TABLE_DRAIN (index->by_record, entry, next)
		free(entry);
}

const Kvy__Tenant *tenant_by_key(const struct tenant_index *index, const struct digest *key)
{
	struct indexed_key *found;

	HASH_FIND(hh, index->by_key, key->bytes, DIGEST_SIZE, found);
	return found ? found->record->value : NULL;
}

const Kvy__Tenant *tenant_by_id(const struct tenant_index *index, ProtobufCBinaryData id)
{
	struct indexed_tenant *found;

	HASH_FIND(id_handle, index->by_id, id.data, id.len, found);
	return found ? found->record->value : NULL;
}

Kvy__TenantKey tenant_key_with_digest(const Kvy__Tenant *tenant, const struct digest *key)
{
	for (size_t i = 0; i < tenant->n_keys; i++)
		if (digest_matches(key, tenant->keys[i]->digest.data, tenant->keys[i]->digest.len))
			return *tenant->keys[i];
	return tenant_default_key(tenant);
}

bool holds_api_key(const char *text)
{
	for (text = strstr(text, "kvy-"); text && (text = strchr(text, '-'));)
		if (strspn(++text, "0123456789abcdef") >= PASTED_KEY_DIGITS)
			return true;
	return false;
}

bool tenant_change_is_kept(const struct tenant_index *index, uint64_t number)
{
	return index->changes - number <= TENANT_CHANGES_KEPT;
}

ProtobufCBinaryData tenant_changed_id(const struct tenant_index *index, uint64_t number)
{
	return (ProtobufCBinaryData){TENANT_ID_SIZE,
	                             (uint8_t *)index->changed_ids[number % TENANT_CHANGES_KEPT]};
}

#include "frontend/state/tenants.h"

struct indexed_tenant {
	const struct record *record;
	uint64_t revision;
	struct digest key;
	uint8_t id[TENANT_ID_SIZE];
	UT_hash_handle hh, key_handle, id_handle;
};

static void note_change(struct tenant_index *index, const uint8_t id[TENANT_ID_SIZE])
{
	memcpy(index->changed_ids[index->changes++ % TENANT_CHANGES_KEPT], id, TENANT_ID_SIZE);
}

static void add(struct tenant_index *index, const struct record *record)
{
	const Kvy__Tenant *tenant = record->value;
	struct indexed_tenant *entry = xmalloc(sizeof(*entry));

	*entry = (struct indexed_tenant){.record = record, .revision = record->revision};
	memcpy(entry->key.bytes, tenant->key_digest.data, DIGEST_SIZE);
	memcpy(entry->id, tenant->id.data, TENANT_ID_SIZE);
	HASH_ADD_PTR(index->by_record, record, entry);
	HASH_ADD(key_handle, index->by_key, key, DIGEST_SIZE, entry);
	HASH_ADD(id_handle, index->by_id, id, TENANT_ID_SIZE, entry);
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
	if (old && index->by_key && index->by_id) {
		if (!is_whole || memcmp(old->id, tenant->id.data, TENANT_ID_SIZE) != 0)
			note_change(index, old->id);
		HASH_DEL(index->by_record, old);
		HASH_DELETE(key_handle, index->by_key, old);
		HASH_DELETE(id_handle, index->by_id, old);
		free(old);
	}
	if (is_whole)
		add(index, record);
}

void tenant_index_finish(struct tenant_index *index)
{
	struct indexed_tenant *entry, *next;

	HASH_CLEAR(key_handle, index->by_key);
	HASH_CLEAR(id_handle, index->by_id);
	TABLE_DRAIN (index->by_record, entry, next)
		free(entry);
}

const Kvy__Tenant *tenant_by_key(const struct tenant_index *index, const struct digest *key)
{
	struct indexed_tenant *found;

	HASH_FIND(key_handle, index->by_key, key->bytes, DIGEST_SIZE, found);
	return found ? found->record->value : NULL;
}

const Kvy__Tenant *tenant_by_id(const struct tenant_index *index, ProtobufCBinaryData id)
{
	struct indexed_tenant *found;

	HASH_FIND(id_handle, index->by_id, id.data, id.len, found);
	return found ? found->record->value : NULL;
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

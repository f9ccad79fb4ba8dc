#include "frontend/tenants.h"
#include "frontend/fleet.h"

/* Looked up by digest, so that the time taken says nothing about any key. */
struct tenant_key {
	const Kvy__Tenant *tenant;
	UT_hash_handle hh;
};

void tenants_finish(struct frontend *frontend)
{
	struct tenant_key *key, *next;

	TABLE_DRAIN (frontend->keys, key, next)
		free(key);
	frontend->keys_stale = true;
}

static void index_keys(struct frontend *frontend)
{
	tenants_finish(frontend);
	RECORDS_EACH (record, frontend->records, RECORD_TENANT) {
		struct tenant_key *key = xcalloc(1, sizeof(*key));

		key->tenant = record->value;
		HASH_ADD_KEYPTR(hh, frontend->keys, key->tenant->key_digest.data,
		                key->tenant->key_digest.len, key);
	}
	frontend->keys_stale = false;
}

const Kvy__Tenant *tenants_authenticate(struct frontend *frontend, const char *key)
{
	struct digest digest = digest_of(key, strlen(key));
	struct tenant_key *found;

	if (frontend->keys_stale)
		index_keys(frontend);
	HASH_FIND(hh, frontend->keys, digest.bytes, DIGEST_SIZE, found);
	return found ? found->tenant : NULL;
}

static void on_pushed(void *context, enum stream_result result, UNUSED const char *error)
{
	struct node *node = context;

	node->push = NULL;
	if (result != STREAM_DONE)
		return;
	node->has_tenants = true;
	node->tenants_revision = node->pushing_revision;
	frontend_changed(node->frontend);
}

static void push(struct node *node, uint64_t revision)
{
	static const struct stream_handlers handlers = {.ended = on_pushed};
	Kvy__TenantTable table = KVY__TENANT_TABLE__INIT;

	table.revision = revision;
	table.tenants = xcalloc(records_count(node->frontend->records, RECORD_TENANT),
	                        sizeof(*table.tenants));
	RECORDS_EACH (record, node->frontend->records, RECORD_TENANT)
		table.tenants[table.n_tenants++] = record->value;
	node->pushing_revision = revision;
	node->push = stream_open(node->frontend->bus, node->name, KVY__METHOD__METHOD_TENANTS,
	                         &handlers, node);
	stream_send_message(node->push, &table);
	free(table.tenants);
}

void tenants_push(struct frontend *frontend)
{
	uint64_t revision = records_revision(frontend->records, RECORD_TENANT);

	NODES_EACH (node, frontend)
		if (node->online && !node->push &&
		    (!node->has_tenants || node->tenants_revision < revision))
			push(node, revision);
}

#include "worker/tenants.h"
#include "base/message.h"
#include "worker/blocks/keyring.h"

static struct node_tenant *find_entry(const struct node_tenants *set, ProtobufCBinaryData id)
{
	struct node_tenant *entry = NULL;

	if (id.len == TENANT_ID_SIZE)
		HASH_FIND(hh, set->entries, id.data, TENANT_ID_SIZE, entry);
	return entry;
}

static void entry_free(struct node_tenant *entry)
{
	message_free(entry->tenant);
	free(entry);
}

static void drop(struct node_tenants *set, ProtobufCBinaryData id)
{
	struct node_tenant *entry = find_entry(set, id);

	if (!entry || !set->entries || !set->by_name)
		return;
	HASH_DELETE(by_name, set->by_name, entry);
	HASH_DEL(set->entries, entry);
	entry_free(entry);
}

static void put(struct node_tenants *set, const Kvy__Tenant *given, uint64_t added)
{
	Kvy__Tenant *tenant = tenant_is_usable(given) ? message_clone(given) : NULL;

	drop(set, given->id);
	if (!tenant)
		return;
	struct node_tenant *entry = xcalloc(1, sizeof(*entry));
	entry->tenant = tenant;
	entry->added = added;
	HASH_ADD_KEYPTR(hh, set->entries, tenant->id.data, TENANT_ID_SIZE, entry);
	HASH_ADD_KEYPTR(by_name, set->by_name, tenant->name, strlen(tenant->name), entry);
}

/*
 * A frontend reads only the latest state of a record, so it may never have seen a tenant that came
 * and went. If another frontend sent that tenant here, these changes would leave it for good.
 */
static bool overlooks_a_tenant(struct node_tenants *set, const Kvy__TenantTable *table)
{
	struct node_tenant *entry;
	bool overlooks = false;

	if (!table->since || table->since == set->revision)
		return false;
	for (size_t i = 0; i < table->n_removed; i++)
		if ((entry = find_entry(set, table->removed[i])))
			entry->is_mentioned = true;
	for (size_t i = 0; i < table->n_tenants; i++)
		if ((entry = find_entry(set, table->tenants[i]->id)))
			entry->is_mentioned = true;
	for (entry = set->entries; entry; entry = entry->hh.next) {
		overlooks |= entry->added > table->since && !entry->is_mentioned;
		entry->is_mentioned = false;
	}
	return overlooks;
}

enum tenant_update node_tenants_apply(struct node_tenants *set, const Kvy__TenantTable *table)
{
	struct node_tenants replaced = {0};

	if (set->received && table->revision <= set->revision)
		return TENANTS_STALE;
	if (table->since > set->revision || overlooks_a_tenant(set, table))
		return TENANTS_GAP;
	if (!table->since) {
		replaced = *set;
		set->entries = set->by_name = NULL;
	}
	for (size_t i = 0; i < table->n_removed; i++)
		drop(set, table->removed[i]);
	for (size_t i = 0; i < table->n_tenants; i++) {
		const struct node_tenant *known =
			find_entry(table->since ? set : &replaced, table->tenants[i]->id);

		put(set, table->tenants[i], known ? known->added : table->revision);
	}
	node_tenants_finish(&replaced);
	set->received = true;
	set->revision = table->revision;
	return TENANTS_APPLIED;
}

void node_tenants_finish(struct node_tenants *set)
{
	struct node_tenant *entry, *next;

	HASH_CLEAR(by_name, set->by_name);
	TABLE_DRAIN (set->entries, entry, next)
		entry_free(entry);
}

const Kvy__Tenant *node_tenants_find(const struct node_tenants *set, ProtobufCBinaryData id)
{
	const struct node_tenant *entry = find_entry(set, id);

	return entry ? entry->tenant : NULL;
}

bool node_tenants_has_name(const struct node_tenants *set, const char *name)
{
	const struct node_tenant *entry;

	HASH_FIND(by_name, set->by_name, name, strlen(name), entry);
	return entry != NULL;
}

Kvy__TenantTable node_tenants_table(const struct node_tenants *set)
{
	Kvy__TenantTable table = KVY__TENANT_TABLE__INIT;

	table.revision = set->revision;
	table.tenants = xcalloc(HASH_COUNT(set->entries) + 1, sizeof(*table.tenants));
	for (const struct node_tenant *entry = set->entries; entry; entry = entry->hh.next)
		table.tenants[table.n_tenants++] = entry->tenant;
	return table;
}

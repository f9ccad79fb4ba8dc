#include "frontend/control/config_push.h"
#include "base/log.h"
#include "base/words.h"
#include "frontend/control/certifier.h"
#include "frontend/control/revocations.h"
#include "frontend/policy/access.h"
#include "trust/issuer.h"

#include <time.h>

/* A tenant as one table shows it. */
struct tenant_entry {
	Kvy__Tenant tenant;
	struct digest peer_key;
};

static uint64_t later(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

uint64_t tenants_revision(const struct frontend *frontend)
{
	return later(records_revision(frontend->records, RECORD_TENANT),
	             revocations_of(frontend)->revision);
}

/*
 * It changes whenever a node is revoked or the selector changes, so that the key which a node has
 * kept opens nothing afterwards. Workers never see what it is made from.
 */
static struct digest peer_key_of(const Kvy__Tenant *tenant, size_t revoked)
{
	char *selector = words_join(tenant->selector, tenant->n_selector, ",");
	char *circumstances = xformat("peer/%zu/%s", revoked, selector);
	const struct digest parts[] = {digest_of(tenant->peer_key.data, tenant->peer_key.len),
	                               digest_of(circumstances, strlen(circumstances))};

	free(circumstances);
	free(selector);
	return digest_of(parts, sizeof(parts));
}

/* By the wall clock, as certificates expire: the other one stands still while a host sleeps. */
static bool needs_certificate(const struct node *node)
{
	return !node->certificate ||
	       llabs(time(NULL) - node->certified) >=
	               certificate_renewal_age(node->frontend->settings) / SECOND;
}

static void certify(struct node *node)
{
	const struct frontend *frontend = node->frontend;
	struct error error;

	free(node->certificate);
	node->certified = time(NULL);
	node->certificate = issuer_certify(frontend->join, node->record->value,
	                                   frontend->settings->certificate_lifetime, &error);
	if (!node->certificate) {
		log_warn("%s", error.message);
		node->certificate = xstrdup("");
	}
}

static void on_pushed(void *context, enum stream_result result, UNUSED const char *error)
{
	struct node *node = context;

	node->push = NULL;
	node->tenants_revision = result == STREAM_DONE ? node->pushing_revision : 0;
	if (result != STREAM_DONE)
		return;
	node->has_tenants = true;
	frontend_changed(node->frontend);
}

static void push(struct node *node)
{
	static const struct stream_handlers handlers = {.ended = on_pushed};
	const struct records *records = node->frontend->records;
	size_t count = records_count(records, RECORD_TENANT);
	struct tenant_entry *entries = xcalloc(count, sizeof(*entries));
	Kvy__TenantTable table = KVY__TENANT_TABLE__INIT;

	if (needs_certificate(node))
		certify(node);
	table.certificate = node->certificate;
	table.revision = later(records_revision(records, RECORD_TENANT),
	                       records_revision(records, RECORD_NODE));
	table.tenants = xcalloc(count, sizeof(*table.tenants));
	RECORDS_EACH (record, records, RECORD_TENANT) {
		struct tenant_entry *entry = &entries[table.n_tenants];

		if (!access_allows_node(record->value, node))
			continue;
		entry->tenant = *(const Kvy__Tenant *)record->value;
		entry->peer_key =
			peer_key_of(&entry->tenant, revocations_of(node->frontend)->count);
		entry->tenant.peer_key = (ProtobufCBinaryData){DIGEST_SIZE, entry->peer_key.bytes};
		/* Workers need neither, and the table must fit in one message. */
		entry->tenant.n_models = entry->tenant.n_selector = 0;
		table.tenants[table.n_tenants++] = &entry->tenant;
	}
	node->pushing_revision = table.revision;
	node->push = stream_open(node->frontend->bus, node->name, KVY__METHOD__METHOD_TENANTS,
	                         &handlers, node);
	stream_send_message(node->push, &table);
	free(table.tenants);
	free(entries);
}

void tenants_push(struct frontend *frontend)
{
	uint64_t revision = tenants_revision(frontend);

	NODES_EACH (node, frontend)
		if (node->online && !node->push &&
		    (!node->has_tenants || needs_certificate(node) ||
		     node->tenants_revision < later(revision, node->record->revision)))
			push(node);
}

#include "frontend/control/config_push.h"
#include "base/log.h"
#include "base/words.h"
#include "frontend/control/certifier.h"
#include "frontend/policy/access.h"
#include "trust/issuer.h"

#include <sys/param.h>

/* Of all tables in one pass, which bounds how long the loop stands still. */
#define TENANTS_PER_PASS 4096

/* What a table depends on, besides the tenants. */
struct table_basis {
	uint64_t member_revision;
	size_t revoked;
	uint64_t changes; /* of the tenant index */
};

/* What one worker has been sent. */
struct worker_config {
	struct node *node;
	struct control *control;
	struct stream *stream;
	uint64_t sent_revision;
	struct table_basis basis; /* of the last table */
	char *certificate;
	int64_t certified; /* Unix time in milliseconds */
	UT_hash_handle hh;
};

struct config_push {
	struct worker_config *workers;
};

/* A tenant as one table shows it. */
struct tenant_entry {
	Kvy__Tenant tenant;
	struct digest peer_key;
};

struct table_draft {
	Kvy__TenantTable table;
	struct tenant_entry *entries;
};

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
static bool needs_certificate(const struct worker_config *worker)
{
	return !worker->certificate ||
	       worker->basis.member_revision != worker->node->record->revision ||
	       llabs(clock_unix_ms() - worker->certified) >=
	               certificate_renewal_age(worker->control->settings) / MILLISECOND;
}

static void certify(struct worker_config *worker)
{
	const struct control *control = worker->control;
	struct error error;

	free(worker->certificate);
	worker->certified = clock_unix_ms();
	worker->certificate = issuer_certify(control->join, node_member(worker->node),
	                                     control->settings->certificate_lifetime, &error);
	if (!worker->certificate) {
		log_warn("%s", error.message);
		worker->certificate = xstrdup("");
	}
}

static void on_pushed(void *context, enum stream_result result, UNUSED const char *error)
{
	struct worker_config *worker = context;

	worker->stream = NULL;
	worker->node->tenants_revision = result == STREAM_DONE ? worker->sent_revision : 0;
	if (result != STREAM_DONE)
		return;
	worker->node->has_tenants = worker->node->online;
	control_changed(worker->control);
}

static bool can_take_changes(const struct worker_config *worker)
{
	const struct cluster *cluster = &worker->control->cluster;
	const struct node *node = worker->node;

	return node->heartbeat->takes_tenant_changes && node->has_tenants &&
	       node->tenants_revision && worker->basis.member_revision == node->record->revision &&
	       worker->basis.revoked == cluster->credentials.revoked &&
	       tenant_change_is_kept(&cluster->tenants, worker->basis.changes);
}

static void add_tenant(struct table_draft *draft, const Kvy__Tenant *tenant, size_t revoked)
{
	struct tenant_entry *entry = &draft->entries[draft->table.n_tenants];

	*entry = (struct tenant_entry){*tenant, peer_key_of(tenant, revoked)};
	entry->tenant.peer_key = (ProtobufCBinaryData){DIGEST_SIZE, entry->peer_key.bytes};
	/* Workers need neither, and the table must fit in one message. */
	entry->tenant.n_models = entry->tenant.n_selector = 0;
	draft->table.tenants[draft->table.n_tenants++] = &entry->tenant;
}

static void add_changes(struct table_draft *draft, const struct worker_config *worker)
{
	const struct cluster *cluster = &worker->control->cluster;

	draft->table.since = worker->node->tenants_revision;
	for (uint64_t i = worker->basis.changes; i < cluster->tenants.changes; i++) {
		ProtobufCBinaryData id = tenant_changed_id(&cluster->tenants, i);
		const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, id);

		if (tenant && access_allows_node(tenant, worker->node))
			add_tenant(draft, tenant, cluster->credentials.revoked);
		else
			draft->table.removed[draft->table.n_removed++] = id;
	}
}

static void add_all(struct table_draft *draft, const struct worker_config *worker)
{
	const struct cluster *cluster = &worker->control->cluster;

	RECORDS_EACH (record, cluster->records, RECORD_TENANT)
		if (access_allows_node(record->value, worker->node))
			add_tenant(draft, record->value, cluster->credentials.revoked);
}

/* Gives the number of tenants that it looked at. */
static size_t send_table(struct worker_config *worker)
{
	static const struct stream_handlers handlers = {.ended = on_pushed};
	const struct cluster *cluster = &worker->control->cluster;
	bool only_changes = can_take_changes(worker);
	size_t count = only_changes ? cluster->tenants.changes - worker->basis.changes
	                            : records_count(cluster->records, RECORD_TENANT);
	struct table_draft draft = {KVY__TENANT_TABLE__INIT,
	                            xcalloc(count, sizeof(*draft.entries))};

	draft.table.tenants = xcalloc(count, sizeof(*draft.table.tenants));
	draft.table.removed = xcalloc(count, sizeof(*draft.table.removed));
	if (only_changes)
		add_changes(&draft, worker);
	else
		add_all(&draft, worker);
	if (needs_certificate(worker))
		certify(worker);
	draft.table.labels = node_member(worker->node)->labels;
	draft.table.n_labels = node_member(worker->node)->n_labels;
	draft.table.labels_revision = worker->node->record->revision;
	draft.table.certificate = worker->certificate;
	draft.table.revision = worker->sent_revision =
		MAX(records_revision(cluster->records, RECORD_TENANT),
	            records_revision(cluster->records, RECORD_NODE));
	worker->basis =
		(struct table_basis){worker->node->record->revision, cluster->credentials.revoked,
	                             cluster->tenants.changes};
	worker->stream = control_call(worker->control, worker->node, KVY__METHOD__METHOD_TENANTS,
	                              &handlers, worker);
	stream_send_message(worker->stream, &draft.table);
	free(draft.table.removed);
	free(draft.table.tenants);
	free(draft.entries);
	return count;
}

static struct worker_config *config_of(struct control *control, struct node *node)
{
	struct worker_config *worker;

	HASH_FIND_PTR(control->config_push->workers, &node, worker);
	if (!worker) {
		worker = xmalloc(sizeof(*worker));
		*worker = (struct worker_config){.node = node, .control = control};
		HASH_ADD_PTR(control->config_push->workers, node, worker);
	}
	return worker;
}

static bool is_behind(const struct worker_config *worker)
{
	const struct cluster *cluster = &worker->control->cluster;

	return !worker->node->has_tenants || needs_certificate(worker) ||
	       worker->basis.changes != cluster->tenants.changes ||
	       worker->node->tenants_revision < cluster_tenants_revision(cluster) ||
	       !worker->node->tenants_revision;
}

void config_push_reconcile(struct control *control)
{
	size_t work = 0;

	NODES_EACH (node, &control->cluster) {
		struct worker_config *worker = node->online ? config_of(control, node) : NULL;

		if (!worker || worker->stream || !is_behind(worker))
			continue;
		if (work >= TENANTS_PER_PASS) {
			control_changed(control);
			return;
		}
		work += send_table(worker);
	}
}

struct config_push *config_push_create(void)
{
	return xcalloc(1, sizeof(struct config_push));
}

void config_push_destroy(struct config_push *push)
{
	struct worker_config *worker, *next;

	TABLE_DRAIN (push->workers, worker, next) {
		free(worker->certificate);
		free(worker);
	}
	free(push);
}

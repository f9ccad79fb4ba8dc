#include "frontend/control/warm_push.h"
#include "frontend/policy/access.h"
#include "frontend/policy/warm_step.h"
#include "model/room.h"

#include <sys/param.h>

/* Of all tables in one pass, which bounds how long the loop stands still. */
#define PREFIXES_PER_PASS 4096
#define RESEND_PAUSE SECOND /* a frontend whose records are ahead may have sent another */

/* What a node's table depends on. */
struct warm_basis {
	uint64_t revision, boot, labels_revision, layouts;
};

struct warm_receiver {
	const struct node *node;
	struct warm_basis basis;
	uint64_t digest; /* of the table that follows from that */
	struct stream *stream;
	kvy_time resend_at;
	UT_hash_handle hh;
};

struct warm_push {
	struct warm_receiver *receivers;
};

struct warm_draft {
	Kvy__WarmTable table;
	Kvy__WarmPrefix *entries;
};

/* Changes when a replica with a known layout comes or goes. */
static uint64_t sum_layouts(const Kvy__Heartbeat *heartbeat)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = heartbeat->replicas[i];

		if (replica->load)
			sum += (spec_tag(replica->spec_digest) | 1) * replica->load->layout;
	}
	return sum;
}

static struct warm_basis basis_of(const struct cluster *cluster, const struct node *node)
{
	static const enum record_kind kinds[] = {RECORD_WARM, RECORD_TENANT, RECORD_MODEL,
	                                         RECORD_NODE};
	const Kvy__Resources *resources = node->heartbeat->resources;
	struct warm_basis basis = {0, node->heartbeat->boot,
	                           resources ? resources->labels_revision : 0,
	                           sum_layouts(node->heartbeat)};

	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		basis.revision = MAX(basis.revision, records_revision(cluster->records, kinds[i]));
	return basis;
}

static bool is_up_to_date(const struct warm_receiver *receiver, struct warm_basis basis)
{
	return memcmp(&receiver->basis, &basis, sizeof(basis)) == 0;
}

static int compare_ages(const void *a, const void *b)
{
	const Kvy__WarmPrefix *first = a, *second = b;

	if (first->created != second->created)
		return first->created < second->created ? -1 : 1;
	return (first->id > second->id) - (first->id < second->id);
}

/* The node that computed it reports on it too, as a source, whether it is chosen or not. */
static void add_prefix(struct warm_draft *draft, const struct cluster *cluster,
                       const struct record *record, const struct node *node)
{
	const Kvy__WarmPrefix *prefix = record->value;

	if (warm_validity(cluster, prefix) != WARM_CURRENT ||
	    !access_allows_node(tenant_by_id(&cluster->tenants, prefix->tenant_id), node))
		return;
	bool is_chosen = warm_is_of_use(cluster, prefix, node);
	if (!is_chosen && strcmp(prefix->first_node, node->name) != 0)
		return;
	const uint64_t version[] = {record->revision, is_chosen};
	uint64_t part;

	memcpy(&part, digest_of(version, sizeof(version)).bytes, sizeof(part));
	draft->table.digest ^= part;
	draft->entries[draft->table.n_prefixes] = *prefix;
	draft->entries[draft->table.n_prefixes++].kept &= is_chosen;
}

static struct warm_draft draft_table(const struct cluster *cluster, const struct node *node)
{
	size_t most = records_count(cluster->records, RECORD_WARM) + 1;
	struct warm_draft draft = {KVY__WARM_TABLE__INIT, xcalloc(most, sizeof(*draft.entries))};

	RECORDS_EACH (record, cluster->records, RECORD_WARM)
		add_prefix(&draft, cluster, record, node);
	qsort(draft.entries, draft.table.n_prefixes, sizeof(*draft.entries), compare_ages);
	draft.table.prefixes = xcalloc(most, sizeof(*draft.table.prefixes));
	for (size_t i = 0; i < draft.table.n_prefixes; i++)
		draft.table.prefixes[i] = &draft.entries[i];
	return draft;
}

static void on_pushed(void *context, UNUSED enum stream_result result, UNUSED const char *error)
{
	struct warm_receiver *receiver = context;

	receiver->stream = NULL;
}

static void push(struct control *control, struct warm_receiver *receiver, struct warm_basis basis)
{
	static const struct stream_handlers handlers = {.ended = on_pushed};
	struct warm_draft draft = draft_table(&control->cluster, receiver->node);

	receiver->basis = basis;
	receiver->digest = draft.table.digest;
	if (receiver->digest != receiver->node->heartbeat->warm->digest) {
		draft.table.revision = basis.revision;
		draft.table.time = clock_unix_ms() / 1000;
		receiver->resend_at = clock_now() + RESEND_PAUSE;
		receiver->stream = control_call(control, receiver->node, KVY__METHOD__METHOD_WARM,
		                                &handlers, receiver);
		stream_send_message(receiver->stream, &draft.table);
	}
	free(draft.table.prefixes);
	free(draft.entries);
}

static struct warm_receiver *receiver_of(struct control *control, const struct node *node)
{
	struct warm_receiver *receiver;

	HASH_FIND_PTR(control->warm_push->receivers, &node, receiver);
	if (!receiver) {
		receiver = xcalloc(1, sizeof(*receiver));
		receiver->node = node;
		HASH_ADD_PTR(control->warm_push->receivers, node, receiver);
	}
	return receiver;
}

void warm_push_reconcile(struct control *control)
{
	const struct cluster *cluster = &control->cluster;
	size_t count = records_count(cluster->records, RECORD_WARM), work = 0;

	NODES_EACH (node, cluster) {
		const Kvy__WarmReport *report = node->heartbeat->warm;

		if (!node->online || !node->has_tenants || !report || (!count && !report->digest))
			continue;
		struct warm_receiver *receiver = receiver_of(control, node);
		const struct warm_basis basis = basis_of(cluster, node);
		if (receiver->stream ||
		    (is_up_to_date(receiver, basis) &&
		     (receiver->digest == report->digest || clock_now() < receiver->resend_at)))
			continue;
		if (work >= PREFIXES_PER_PASS) {
			control_changed(control);
			return;
		}
		push(control, receiver, basis);
		work += count;
	}
}

bool warm_push_is_current(struct control *control, const struct node *node)
{
	const struct warm_receiver *receiver = receiver_of(control, node);

	return node->heartbeat->warm && node->heartbeat->warm->digest == receiver->digest &&
	       is_up_to_date(receiver, basis_of(&control->cluster, node));
}

struct warm_push *warm_push_create(void)
{
	return xcalloc(1, sizeof(struct warm_push));
}

void warm_push_destroy(struct warm_push *push)
{
	struct warm_receiver *receiver, *next;

	TABLE_DRAIN (push->receivers, receiver, next)
		free(receiver);
	free(push);
}

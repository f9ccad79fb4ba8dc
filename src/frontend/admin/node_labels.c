/* `node set`: changes the labels that the admin has given a node. */
#include "base/text.h"
#include "base/words.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/input.h"
#include "frontend/admin/model_report.h"
#include "frontend/policy/access.h"
#include "frontend/state/revisions.h"
#include "frontend/state/roles.h"
#include "model/room.h"

#define CONFIRM_TIMEOUT (10 * SECOND)
#define MAX_LABELS 64

struct relabelling {
	char node[MEMBER_NAME_SIZE];
	struct words additions; /* each KEY=VALUE */
	struct words removals;  /* each KEY or KEY=VALUE */
	struct words labels;    /* the outcome */
	struct words lost, gained;
	struct words tenants; /* whose peer keys are yet to be replaced, from the last */
	uint64_t revision;    /* of the node's record, once written */
	kvy_time awaited_since;
};

static bool has_same_key(const char *label, const char *other)
{
	size_t length = strcspn(label, "=");

	return length == strcspn(other, "=") && strncmp(label, other, length) == 0;
}

static bool removes(const char *removal, const char *label)
{
	return strchr(removal, '=') ? strcmp(removal, label) == 0 : has_same_key(removal, label);
}

static bool is_removed(const struct relabelling *change, const char *label)
{
	for (size_t i = 0; i < change->removals.count; i++)
		if (removes(change->removals.items[i], label))
			return true;
	return false;
}

static bool is_touched(const struct relabelling *change, const char *label)
{
	for (size_t i = 0; i < change->additions.count; i++)
		if (has_same_key(change->additions.items[i], label))
			return true;
	return is_removed(change, label);
}

static bool overlaps(const struct words *labels, char *const *selector, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (words_contain(labels->items, labels->count, selector[i]))
			return true;
	return false;
}

static bool read_removals(struct words *removals, const char *text, struct error *error)
{
	struct words parts = {0};

	words_add_list(&parts, text);
	bool valid = parts.count <= MAX_LABELS ||
	             fail(error, "there are more than %d labels", MAX_LABELS);
	for (size_t i = 0; i < parts.count && valid; i++) {
		if (strchr(parts.items[i], '='))
			valid = words_add_labels(removals, parts.items[i], error);
		else
			words_add(removals, text_lower(xstrdup(parts.items[i])));
	}
	words_finish(&parts);
	return valid;
}

static bool read_change(struct relabelling *change, const json_t *input, struct error *error)
{
	const char *additions = NULL, *removals = NULL;

	if (!input_text(input, "labels", &additions, error) ||
	    !input_text(input, "remove_labels", &removals, error) ||
	    !words_add_labels(&change->additions, additions, error) ||
	    !read_removals(&change->removals, removals, error))
		return false;
	for (size_t i = 0; i < change->additions.count; i++)
		if (is_removed(change, change->additions.items[i]))
			return fail(error, "%s is both added and removed",
			            change->additions.items[i]);
	return change->additions.count + change->removals.count > 0 ||
	       fail(error, "give --label or --remove-label");
}

static bool work_out_labels(struct relabelling *change, const Kvy__Node *member,
                            struct error *error)
{
	struct words *labels = &change->labels;

	for (size_t i = 0; i < member->n_labels; i++) {
		const char *label = member->labels[i];
		bool stays = !is_touched(change, label) ||
		             words_contain(change->additions.items, change->additions.count, label);

		words_add(stays ? labels : &change->lost, xstrdup(label));
	}
	for (size_t i = 0; i < change->additions.count; i++) {
		const char *label = change->additions.items[i];

		if (words_contain(labels->items, labels->count, label))
			continue;
		words_add(labels, xstrdup(label));
		words_add(&change->gained, xstrdup(label));
	}
	return labels->count <= MAX_LABELS || fail(error, "a node can have %d labels", MAX_LABELS);
}

static bool has_other_member(const struct cluster *cluster, const Kvy__Tenant *tenant,
                             const Kvy__Node *member)
{
	RECORDS_EACH (record, cluster->records, RECORD_NODE)
		if (record->value != member && access_allows_member(tenant, record->value))
			return true;
	return false;
}

static bool has_other_node(const struct cluster *cluster, const Kvy__Model *model,
                           const struct node *own)
{
	NODES_EACH (node, cluster)
		if (node != own && node->online && node_may_serve(node, model))
			return true;
	return false;
}

/* A slip must not drop all of a tenant's blocks, or unload a model for good. */
static bool check_losses(const struct cluster *cluster, const struct relabelling *change,
                         const Kvy__Node *member, struct error *error)
{
	const struct node *node = cluster_node(cluster, member->name);

	RECORDS_EACH (record, cluster->records, RECORD_TENANT) {
		const Kvy__Tenant *tenant = record->value;

		if (overlaps(&change->lost, tenant->selector, tenant->n_selector) &&
		    access_allows_member(tenant, member) &&
		    !has_other_member(cluster, tenant, member))
			return fail(error,
			            "tenant %s would be left with no node, so nothing was changed; "
			            "first label another node, or change its --selector",
			            tenant->name);
	}
	RECORDS_EACH (record, cluster->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;

		if (overlaps(&change->lost, model->policy->selector, model->policy->n_selector) &&
		    node && node->online && node_ready_replica(node, model) &&
		    !has_other_node(cluster, model, node))
			return fail(
				error,
				"model %s serves there and would be left with no node, so nothing "
				"was changed; first label another node, change its --selector, or "
				"unload it",
				model->spec->name);
	}
	return true;
}

static json_t *absent_json(const struct relabelling *change, const Kvy__Node *member)
{
	json_t *list = json_array();

	for (size_t i = 0; i < change->removals.count; i++) {
		bool found = false;

		for (size_t j = 0; j < member->n_labels; j++)
			found |= removes(change->removals.items[i], member->labels[j]);
		if (!found)
			json_array_append_new(list, json_string(change->removals.items[i]));
	}
	return list;
}

static bool affects(const struct relabelling *change, Kvy__Variant *const *variants, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (overlaps(&change->lost, variants[i]->selector, variants[i]->n_selector) ||
		    overlaps(&change->gained, variants[i]->selector, variants[i]->n_selector))
			return true;
	return false;
}

/* The models that run on the node with a command or a variable that a changed label picks. */
static json_t *needs_reload_json(const struct cluster *cluster, const struct relabelling *change)
{
	const struct node *node = cluster_node(cluster, change->node);
	json_t *list = json_array();

	RECORDS_EACH (record, cluster->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;
		const Kvy__Server *server = model->spec->server;

		if (server && node && node->online && node_runs(node, model->spec_digest) &&
		    !overlaps(&change->lost, model->policy->selector, model->policy->n_selector) &&
		    (affects(change, server->commands, server->n_commands) ||
		     affects(change, server->environment, server->n_environment)))
			json_array_append_new(list, json_string(model->spec->name));
	}
	return list;
}

static void await_worker(struct operation *operation)
{
	const struct relabelling *change = operation->state;
	const struct node *node = cluster_node(operation->cluster, change->node);
	bool is_online = node && node->online;
	uint64_t taken = is_online ? node->heartbeat->resources->labels_revision : 0;
	bool has_tenants = is_online && node->heartbeat->tenants_revision >= change->revision;
	bool is_old = is_online && !node->heartbeat->takes_tenant_changes;
	bool confirmed = has_tenants && (is_old || taken >= change->revision);

	if (is_online && !confirmed && clock_now() - change->awaited_since < CONFIRM_TIMEOUT)
		return;
	json_object_update_new(operation->result,
	                       json_pack("{s:b,s:[s*]}", "needs_upgrade", is_old, "unconfirmed",
	                                 confirmed ? NULL : change->node));
	operation_succeed(operation);
}

static void rename_operation(struct operation *operation, char *name)
{
	free(operation->name);
	operation->name = name;
}

/* The node has held these keys, which would still open the tenants' blocks on its peers. */
static void replace_peer_keys(struct operation *operation)
{
	struct relabelling *change = operation->state;

	while (change->tenants.count > 0) {
		rename_operation(operation, change->tenants.items[--change->tenants.count]);
		const Kvy__Tenant *found = records_value(operation->cluster->records, RECORD_TENANT,
		                                         operation->name, NULL);
		uint8_t key[DIGEST_SIZE];

		if (!found)
			continue;
		Kvy__Tenant tenant = *found;
		random_fill(key, sizeof(key));
		tenant.peer_key = (ProtobufCBinaryData){sizeof(key), key};
		if (change->tenants.count % 100 == 99)
			operation_report(operation, json_pack("{s:s}", "phase", "replacing keys"));
		operation_write(operation, RECORD_TENANT, &tenant, replace_peer_keys);
		return;
	}
	rename_operation(operation, xstrdup(change->node));
	change->awaited_since = clock_now();
	operation_poll(operation, await_worker);
}

/* By the command and not by what it changed, so that repeating one that failed completes it. */
static bool may_have_lost(const struct relabelling *change, const Kvy__Tenant *tenant)
{
	for (size_t i = 0; i < tenant->n_selector; i++)
		if (is_touched(change, tenant->selector[i]) &&
		    !words_contain(change->labels.items, change->labels.count, tenant->selector[i]))
			return true;
	return false;
}

static void on_written(struct operation *operation)
{
	const struct records *records = operation->cluster->records;
	struct relabelling *change = operation->state;
	const struct record *written = records_find(records, RECORD_NODE, change->node, NULL);

	change->revision = written ? written->revision : 0;
	RECORDS_EACH (record, records, RECORD_TENANT) {
		const Kvy__Tenant *tenant = record->value;

		if (may_have_lost(change, tenant))
			words_add(&change->tenants, xstrdup(tenant->name));
	}
	replace_peer_keys(operation);
}

static void release(struct operation *operation)
{
	struct relabelling *change = operation->state;

	words_finish(&change->additions);
	words_finish(&change->removals);
	words_finish(&change->labels);
	words_finish(&change->lost);
	words_finish(&change->gained);
	words_finish(&change->tenants);
}

void admin_set_node(struct operation *operation)
{
	const Kvy__Node *found = admin_find_node(operation);
	struct error error;

	if (!found)
		return;
	struct relabelling *change = operation->state = xcalloc(1, sizeof(*change));
	operation->release = release;
	snprintf(change->node, sizeof(change->node), "%s", found->name);
	if (!read_change(change, operation->input, &error) ||
	    !work_out_labels(change, found, &error)) {
		operation_fail(operation, 400, "%s", error.message);
		return;
	}
	if (!check_losses(operation->cluster, change, found, &error)) {
		operation_fail(operation, 409, "%s", error.message);
		return;
	}
	Kvy__Node member = *found;
	member.labels = change->labels.items;
	member.n_labels = change->labels.count;
	json_object_update_new(operation->result,
	                       json_pack("{s:o,s:o,s:o}", "admin_labels",
	                                 words_json(member.labels, member.n_labels), "absent",
	                                 absent_json(change, found), "needs_reload",
	                                 needs_reload_json(operation->cluster, change)));
	operation_write(operation, RECORD_NODE, &member, on_written);
}

#include "base/message.h"
#include "base/text.h"
#include "base/words.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/export.h"
#include "frontend/admin/input.h"
#include "frontend/admin/model_report.h"
#include "frontend/policy/access.h"
#include "model/fair_queue.h"

#include <sys/param.h>

#define CONFIRM_TIMEOUT (10 * SECOND)
#define MAX_LISTED_MODELS 1024
#define MAX_TOKENS_PER_MINUTE 1000000000000

/* A tenant that is being added or changed. */
struct tenant_draft {
	Kvy__Tenant tenant;
	struct words models, selector;
};

json_t *tenant_json(const Kvy__Tenant *tenant)
{
	return json_pack(
		"{s:s,s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:o,s:o}", "name", tenant->name, "max_bytes",
		(json_int_t)tenant->max_bytes, "max_pins", (json_int_t)tenant->max_pins,
		"max_writers", (json_int_t)tenant->max_writers, "max_requests",
		(json_int_t)tenant->max_requests, "requests_per_minute",
		(json_int_t)tenant->requests_per_minute, "tokens_per_minute",
		(json_int_t)tenant->tokens_per_minute, "weight", (json_int_t)MAX(tenant->weight, 1),
		"models", words_json(tenant->models, tenant->n_models), "selector",
		words_json(tenant->selector, tenant->n_selector));
}

void admin_list_tenants(struct operation *operation)
{
	json_decref(operation->result);
	operation->result = json_array();
	RECORDS_EACH (record, operation->cluster->records, RECORD_TENANT)
		json_array_append_new(operation->result, tenant_json(record->value));
	operation_succeed(operation);
}

/* Waits for the workers that are online, and lists all those that have yet to confirm. */
static void await_workers(struct operation *operation, bool removal)
{
	const struct cluster *cluster = operation->cluster;
	uint64_t revision =
		records_find(cluster->records, RECORD_TENANT, operation->name, NULL)->revision;
	json_t *unconfirmed = json_array();
	bool awaited = false;

	RECORDS_EACH (record, cluster->records, RECORD_NODE) {
		const Kvy__Node *member = record->value;
		const struct node *node = cluster_node(cluster, member->name);

		if (member->removed || (node && (removal ? node->heartbeat->tenants_revision
		                                         : node->tenants_revision) >= revision))
			continue;
		json_array_append_new(unconfirmed, json_string(member->name));
		awaited |= node && node->online;
	}
	json_object_set_new(operation->result, "unconfirmed", unconfirmed);
	if (!awaited || clock_now() - operation->started > CONFIRM_TIMEOUT)
		operation_succeed(operation);
}

void admin_await_tenant(struct operation *operation)
{
	await_workers(operation, false);
}

static void await_removal(struct operation *operation)
{
	await_workers(operation, true);
}

static void save(struct operation *operation, const Kvy__Tenant *tenant, operation_step *next)
{
	json_object_update_new(operation->result, tenant_json(tenant));
	operation_write(operation, RECORD_TENANT, tenant, next);
}

static void save_with_new_key(struct operation *operation, Kvy__Tenant tenant)
{
	Kvy__TenantKey key = KVY__TENANT_KEY__INIT;
	struct digest digest;

	admin_make_key(operation, &key, &digest);
	tenant.key_digest = key.digest;
	tenant.default_key = &key;
	save(operation, &tenant, admin_await_tenant);
}

static bool read_weight(const json_t *input, uint32_t *weight, struct error *error)
{
	uint64_t value = MAX(*weight, 1);

	if (!input_count(input, "weight", FAIR_MAX_WEIGHT, &value, error) || value == 0)
		return fail(error, "'weight' must be a whole number from 1 to %d", FAIR_MAX_WEIGHT);
	*weight = (uint32_t)value;
	return true;
}

static bool read_models(const json_t *input, struct tenant_draft *draft, struct error *error)
{
	json_t *list, *item;
	size_t i;

	if (!input_list(input, "models", MAX_LISTED_MODELS, &list, error))
		return false;
	json_array_foreach (list, i, item) {
		if (json_is_string(item))
			words_add(&draft->models, text_trimmed_copy(json_string_value(item)));
		if (draft->models.count == i || !*draft->models.items[i] ||
		    strlen(draft->models.items[i]) > MAX_NAME_BYTES)
			return fail(error, "'models' must be names of 1 to %d bytes",
			            MAX_NAME_BYTES);
	}
	if (list) {
		draft->tenant.models = draft->models.items;
		draft->tenant.n_models = draft->models.count;
	}
	return true;
}

static bool read_selector(const json_t *input, struct tenant_draft *draft, struct error *error)
{
	const char *text = NULL;

	if (!input_text(input, "selector", &text, error) ||
	    !words_add_labels(&draft->selector, text, error))
		return false;
	if (text) {
		draft->tenant.selector = draft->selector.items;
		draft->tenant.n_selector = draft->selector.count;
	}
	return true;
}

/* A node that a selector leaves out drops the tenant's blocks, so a typo must not leave out all. */
static bool check_selector(const struct cluster *cluster, const struct tenant_draft *draft,
                           struct error *error)
{
	RECORDS_EACH (record, cluster->records, RECORD_NODE)
		if (access_allows_member(&draft->tenant, record->value))
			return true;
	return draft->selector.count == 0 ||
	       fail(error,
	            "no node has all of the selector's labels; only those of `kvyard node add` "
	            "and `node set` count, which `kvyard node ls --json` shows as admin_labels");
}

static void end_check(struct operation *operation, const Kvy__Tenant *tenant)
{
	json_object_update_new(operation->result, tenant_definition(tenant));
	operation_succeed(operation);
}

/* Applies the input to the tenant, and saves the result. */
static void revise(struct operation *operation, Kvy__Tenant tenant, bool new_key)
{
	const json_t *input = operation->input;
	struct tenant_draft draft = {.tenant = tenant};
	Kvy__Tenant *next = &draft.tenant;
	struct error error;

	if (!input_count(input, "max_bytes", INT64_MAX, &next->max_bytes, &error) ||
	    !input_u32(input, "max_pins", UINT32_MAX, &next->max_pins, &error) ||
	    !input_u32(input, "max_writers", UINT32_MAX, &next->max_writers, &error) ||
	    !input_u32(input, "max_requests", UINT32_MAX, &next->max_requests, &error) ||
	    !input_u32(input, "requests_per_minute", UINT32_MAX, &next->requests_per_minute,
	               &error) ||
	    !input_count(input, "tokens_per_minute", MAX_TOKENS_PER_MINUTE,
	                 &next->tokens_per_minute, &error) ||
	    !read_weight(input, &next->weight, &error) || !read_models(input, &draft, &error) ||
	    !read_selector(input, &draft, &error) ||
	    !check_selector(operation->cluster, &draft, &error))
		operation_fail(operation, 400, "%s", error.message);
	else if (operation->is_check)
		end_check(operation, next);
	else if (new_key)
		save_with_new_key(operation, *next);
	else
		save(operation, next, draft.selector.count ? await_removal : admin_await_tenant);
	words_finish(&draft.models);
	words_finish(&draft.selector);
}

void admin_add_tenant(struct operation *operation)
{
	const struct records *records = operation->cluster->records;
	Kvy__Tenant tenant = KVY__TENANT__INIT;
	uint8_t id[TENANT_ID_SIZE];
	uint8_t peer_key[32];

	if (!operation_read_name(operation, "tenant"))
		return;
	if (records_value(records, RECORD_TENANT, operation->name, NULL)) {
		operation_fail(operation, 409,
		               "there is already a tenant named '%s'; `kvyard tenant rotate` gives "
		               "it a new key",
		               operation->name);
		return;
	}
	if (records_count(records, RECORD_TENANT) >= MAX_TENANTS) {
		operation_fail(operation, 409, "the cluster has its limit of %d tenants",
		               MAX_TENANTS);
		return;
	}
	random_fill(id, sizeof(id));
	random_fill(peer_key, sizeof(peer_key));
	tenant.name = operation->name;
	tenant.id = (ProtobufCBinaryData){sizeof(id), id};
	tenant.peer_key = (ProtobufCBinaryData){sizeof(peer_key), peer_key};
	tenant.epoch = 1;
	revise(operation, tenant, true);
}

void admin_check_tenant(struct operation *operation)
{
	Kvy__Tenant tenant = KVY__TENANT__INIT;

	operation->is_check = true;
	if (!operation_read_name(operation, "tenant"))
		return;
	tenant.name = operation->name;
	revise(operation, tenant, false);
}

void admin_set_tenant(struct operation *operation)
{
	const Kvy__Tenant *found = operation_find(operation, RECORD_TENANT, "tenant");

	if (found && json_is_true(json_object_get(operation->input, "reset")))
		tenant_input_add_defaults(operation->input);
	if (found)
		revise(operation, *found, false);
}

void admin_rotate_tenant(struct operation *operation)
{
	const Kvy__Tenant *found = operation_find(operation, RECORD_TENANT, "tenant");

	if (found)
		save_with_new_key(operation, *found);
}

void admin_purge_tenant(struct operation *operation)
{
	const Kvy__Tenant *found = operation_find(operation, RECORD_TENANT, "tenant");

	if (!found)
		return;
	Kvy__Tenant tenant = *found;
	tenant.epoch++;
	save(operation, &tenant, await_removal);
}

void admin_remove_tenant(struct operation *operation)
{
	const Kvy__Tenant *found = operation_find(operation, RECORD_TENANT, "tenant");

	if (!found)
		return;
	json_object_set_new(operation->result, "name", json_string(found->name));
	operation_write(operation, RECORD_TENANT, NULL, await_removal);
}

#include "base/message.h"
#include "frontend/admin.h"
#include "frontend/fleet.h"
#include "frontend/input.h"
#include "frontend/tenants.h"

#define CONFIRM_PATIENCE (10 * SECOND)

static json_t *describe(const Kvy__Tenant *tenant)
{
	return json_pack("{s:s,s:I,s:I,s:I}", "name", tenant->name, "max_bytes",
	                 (json_int_t)tenant->max_bytes, "max_pins", (json_int_t)tenant->max_pins,
	                 "max_writers", (json_int_t)tenant->max_writers);
}

void admin_list_tenants(struct operation *operation)
{
	json_decref(operation->result);
	operation->result = json_array();
	RECORDS_EACH (record, operation->frontend->records, RECORD_TENANT)
		json_array_append_new(operation->result, describe(record->value));
	operation_succeed(operation);
}

/* Waits for the workers that are online, and lists all those that have yet to confirm. */
static void await_workers(struct operation *operation, bool removal)
{
	struct frontend *frontend = operation->frontend;
	uint64_t revision =
		records_find(frontend->records, RECORD_TENANT, operation->name, NULL)->revision;
	json_t *unconfirmed = json_array();
	bool awaited = false;

	NODES_EACH (node, frontend) {
		if ((removal ? node->heartbeat->tenants_revision : node->tenants_revision) >=
		    revision)
			continue;
		json_array_append_new(unconfirmed, json_string(node->name));
		awaited |= node->online;
	}
	RECORDS_EACH (record, frontend->records, RECORD_NODE) {
		const Kvy__Node *known = record->value;

		if (!fleet_node(frontend, known->name))
			json_array_append_new(unconfirmed, json_string(known->name));
	}
	json_object_set_new(operation->result, "unconfirmed", unconfirmed);
	if (!awaited || clock_now() - operation->started > CONFIRM_PATIENCE)
		operation_succeed(operation);
}

static void await_table(struct operation *operation)
{
	await_workers(operation, false);
}

static void await_removal(struct operation *operation)
{
	await_workers(operation, true);
}

static void save(struct operation *operation, const Kvy__Tenant *tenant, operation_step *next)
{
	json_object_update_new(operation->result, describe(tenant));
	operation_write(operation, RECORD_TENANT, tenant, next);
}

static void save_with_new_key(struct operation *operation, Kvy__Tenant tenant)
{
	char *key = random_secret("kvy-");
	struct digest digest = digest_of(key, strlen(key));

	json_object_set_new(operation->result, "api_key", json_string(key));
	free(key);
	tenant.key_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	save(operation, &tenant, await_table);
}

static bool read_quotas(struct operation *operation, Kvy__Tenant *tenant)
{
	uint64_t pins = tenant->max_pins;
	uint64_t writers = tenant->max_writers;
	struct error error;
	bool read =
		input_count(operation->input, "max_bytes", INT64_MAX, &tenant->max_bytes, &error) &&
		input_count(operation->input, "max_pins", UINT32_MAX, &pins, &error) &&
		input_count(operation->input, "max_writers", UINT32_MAX, &writers, &error);

	tenant->max_pins = (uint32_t)pins;
	tenant->max_writers = (uint32_t)writers;
	if (!read)
		operation_fail(operation, 400, "%s", error.message);
	return read;
}

void admin_add_tenant(struct operation *operation)
{
	const struct records *records = operation->frontend->records;
	Kvy__Tenant tenant = KVY__TENANT__INIT;
	uint8_t id[16];
	uint8_t peer_key[32];

	if (!operation_read_name(operation, "tenant") || !read_quotas(operation, &tenant))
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
	save_with_new_key(operation, tenant);
}

void admin_set_tenant(struct operation *operation)
{
	const Kvy__Tenant *found = operation_find(operation, RECORD_TENANT, "tenant");

	if (!found)
		return;
	Kvy__Tenant tenant = *found;
	if (read_quotas(operation, &tenant))
		save(operation, &tenant, await_table);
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

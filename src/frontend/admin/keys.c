/* The calls on a tenant's API keys. */
#include "base/date.h"
#include "base/text.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/input.h"

#define NO_KEY SIZE_MAX

/* A call on one key. */
struct key_call {
	const Kvy__Tenant *tenant;
	char name[MAX_KEY_NAME_BYTES + 1];
	size_t index; /* as in tenant_key_at(), or NO_KEY */
};

static json_t *date_json(int64_t time)
{
	return time ? json_string(format_date(time).text) : json_null();
}

static json_t *describe(const Kvy__TenantKey *key)
{
	return json_pack("{s:o,s:o,s:o,s:b}", "key_name", json_lossy_text(key->name), "created",
	                 date_json(key->created), "expires", date_json(key->expires), "expired",
	                 key_has_expired(key->expires, clock_unix_ms()));
}

static void list_keys_of(const Kvy__Tenant *tenant, json_t *list)
{
	for (size_t i = 0; i < tenant_key_count(tenant); i++) {
		Kvy__TenantKey key = tenant_key_at(tenant, i);

		if (key.removed)
			continue;
		json_t *json = json_pack("{s:s}", "name", tenant->name);
		json_object_update_new(json, describe(&key));
		json_array_append_new(list, json);
	}
}

void admin_list_keys(struct operation *operation)
{
	const char *only = http_query(operation->request, "name");

	json_decref(operation->result);
	operation->result = json_array();
	if (only) {
		json_object_set_new(operation->input, "name", json_lossy_text(only));
		const Kvy__Tenant *tenant = operation_find(operation, RECORD_TENANT, "tenant");
		if (!tenant)
			return;
		list_keys_of(tenant, operation->result);
	} else {
		RECORDS_EACH (record, operation->cluster->records, RECORD_TENANT)
			list_keys_of(record->value, operation->result);
	}
	operation_succeed(operation);
}

static bool read_key_name(const json_t *input, struct key_call *call, struct error *error)
{
	const char *given = "";

	if (!input_text(input, "key_name", &given, error))
		return false;
	if (holds_api_key(given))
		return fail(error, "give the key's name, not the key; see `kvyard tenant key ls`");
	char *name = text_trimmed_copy(given);
	bool valid = input_is_name(name) && strlen(name) <= MAX_KEY_NAME_BYTES;
	snprintf(call->name, sizeof(call->name), "%s", name);
	free(name);
	return valid ||
	       fail(error, "a key's name must have 1 to %d bytes and no control characters",
	            MAX_KEY_NAME_BYTES);
}

/* Fails the operation, and is false, for a bad input. */
static bool read_call(struct operation *operation, struct key_call *call)
{
	struct error error;

	call->tenant = operation_find(operation, RECORD_TENANT, "tenant");
	call->index = NO_KEY;
	if (!call->tenant)
		return false;
	if (!read_key_name(operation->input, call, &error)) {
		operation_fail(operation, 400, "%s", error.message);
		return false;
	}
	for (size_t i = 0; i < tenant_key_count(call->tenant); i++)
		if (strcasecmp(tenant_key_at(call->tenant, i).name, call->name) == 0)
			call->index = i;
	return true;
}

static bool key_exists(const struct key_call *call)
{
	return call->index != NO_KEY && !tenant_key_at(call->tenant, call->index).removed;
}

static bool find_key(struct operation *operation, struct key_call *call)
{
	if (!read_call(operation, call))
		return false;
	if (key_exists(call))
		return true;
	operation_fail(operation, 404,
	               "tenant '%s' has no key named '%s'; see `kvyard tenant key ls`",
	               call->tenant->name, call->name);
	return false;
}

static bool parse_expiry(const char *text, int64_t *expires, struct error *error)
{
	int64_t now = clock_unix_ms() / 1000;
	kvy_duration duration;

	if (strcasecmp(text, "never") == 0 || strcasecmp(text, "now") == 0) {
		*expires = strcasecmp(text, "now") == 0 ? now : 0;
		return true;
	}
	if (parse_loose_duration(text + (strncasecmp(text, "in ", 3) == 0 ? 3 : 0), &duration)) {
		*expires = now + duration / SECOND;
		return duration >= SECOND ||
		       fail(error, "an expiry of '%.60s' could mean two things; give now or never",
		            text);
	}
	if (!parse_date(text, expires, error))
		return fail_within(error,
		                   "the expiry must be now, never, a duration in weeks, days, "
		                   "hours or minutes, as 90d, or a date");
	return *expires > now || fail(error, "%s has passed; give a later expiry, or now",
	                              format_date(*expires).text);
}

/* Fails the operation, and is false, for a bad input. Leaves the key alone if none is given. */
static bool read_expiry(struct operation *operation, Kvy__TenantKey *key)
{
	const char *given = NULL;
	struct error error;
	bool valid = input_text(operation->input, "expires", &given, &error);

	if (valid && given) {
		char *text = text_trimmed_copy(given);

		valid = parse_expiry(text, &key->expires, &error);
		free(text);
	}
	if (!valid)
		operation_fail(operation, 400, "%s", error.message);
	return valid;
}

/* Writes the tenant with this key in the place that the call names. */
static void save(struct operation *operation, const struct key_call *call, Kvy__TenantKey *key)
{
	Kvy__Tenant tenant = *call->tenant;
	Kvy__TenantKey **keys = xcalloc(tenant.n_keys + 1, sizeof(*keys));

	tenant.keys = keys;
	tenant.n_keys = 0;
	for (size_t i = 0; i < call->tenant->n_keys; i++)
		if (i + 1 != call->index || !key->removed)
			keys[tenant.n_keys++] = i + 1 == call->index ? key : call->tenant->keys[i];
	if (call->index == NO_KEY)
		keys[tenant.n_keys++] = key;
	if (call->index == 0) {
		tenant.key_digest = key->digest;
		tenant.default_key = key;
	}
	json_object_set_new(operation->result, "name", json_string(tenant.name));
	json_object_update_new(operation->result, describe(key));
	operation_write(operation, RECORD_TENANT, &tenant, admin_await_tenant);
	free(keys);
}

void admin_make_key(struct operation *operation, Kvy__TenantKey *key, struct digest *digest)
{
	char *secret = random_secret("kvy-");

	*digest = digest_of(secret, strlen(secret));
	json_object_set_new(operation->result, "api_key", json_string(secret));
	free(secret);
	key->digest = (ProtobufCBinaryData){DIGEST_SIZE, digest->bytes};
	key->created = clock_unix_ms() / 1000;
}

static bool may_add(const struct cluster *cluster, const struct key_call *call, struct error *error)
{
	if (key_exists(call))
		return fail(error, "tenant '%s' already has a key named '%s'; choose another name",
		            call->tenant->name, call->name);
	if (call->index == NO_KEY && call->tenant->n_keys >= MAX_KEYS_OF_TENANT)
		return fail(error,
		            "tenant '%s' has its limit of %d keys besides the default one, expired "
		            "ones included; see `kvyard tenant key rm`",
		            call->tenant->name, MAX_KEYS_OF_TENANT);
	return call->index != NO_KEY || cluster->tenants.named_keys < MAX_KEYS_OF_CLUSTER ||
	       fail(error, "the cluster has its limit of %d keys besides the default ones",
	            MAX_KEYS_OF_CLUSTER);
}

void admin_add_key(struct operation *operation)
{
	Kvy__TenantKey key = KVY__TENANT_KEY__INIT;
	struct key_call call;
	struct digest digest;
	struct error error;

	if (!read_call(operation, &call) || !read_expiry(operation, &key))
		return;
	if (!may_add(operation->cluster, &call, &error)) {
		operation_fail(operation, 409, "%s", error.message);
		return;
	}
	key.name = call.index == NO_KEY ? call.name : tenant_default_key(call.tenant).name;
	admin_make_key(operation, &key, &digest);
	save(operation, &call, &key);
}

void admin_set_key(struct operation *operation)
{
	struct key_call call;

	if (!find_key(operation, &call))
		return;
	Kvy__TenantKey key = tenant_key_at(call.tenant, call.index);
	if (read_expiry(operation, &key))
		save(operation, &call, &key);
}

void admin_remove_key(struct operation *operation)
{
	struct key_call call;
	struct digest unusable;

	if (!find_key(operation, &call))
		return;
	Kvy__TenantKey key = tenant_key_at(call.tenant, call.index);
	/* 0.1.0 serves no tenant that lacks a default key, so that gets a digest of no key. */
	random_fill(unusable.bytes, DIGEST_SIZE);
	key.digest = (ProtobufCBinaryData){DIGEST_SIZE, unusable.bytes};
	key.removed = true;
	save(operation, &call, &key);
}

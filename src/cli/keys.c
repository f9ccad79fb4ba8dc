/* Tenants' named keys, and the read-only key. */
#include "cli/admin.h"
#include "download/name.h"

struct key_options {
	const char *expires;
	bool remove;
};

static const struct flag expiry_flags[] = {
	{"expires", FLAG_TEXT, offsetof(struct key_options, expires),
         .help = "A duration, as 90d; a date, as 2027-01-31, in UTC unless it has a zone; now; or "
                 "never"},
	{0},
};

static const struct flag read_key_flags[] = {
	{"remove", FLAG_SWITCH, offsetof(struct key_options, remove), .help = "Have no such key"},
	{0},
};

static const char *expiry_of(const json_t *key)
{
	return *text_of(key, "expires") ? text_of(key, "expires") : "never";
}

static bool has_expired(const json_t *key)
{
	return json_is_true(json_object_get(key, "expired"));
}

static void print_keys(json_t *keys)
{
	json_t *rows = json_pack("[[sssss]]", "TENANT", "KEY", "STATE", "CREATED", "EXPIRES");
	json_t *key;
	size_t i;

	json_array_foreach (keys, i, key)
		json_array_append_new(
			rows,
			json_pack("[sssss]", text_of(key, "name"), text_of(key, "key_name"),
		                  has_expired(key) ? "expired" : "valid",
		                  *text_of(key, "created") ? text_of(key, "created") : "unknown",
		                  expiry_of(key)));
	print_table(rows);
}

static void print_added(json_t *key)
{
	printf("Key %s of tenant %s (expires: %s), which is not shown again:\n%s\n",
	       text_of(key, "key_name"), text_of(key, "name"), expiry_of(key),
	       text_of(key, "api_key"));
	print_unconfirmed(key);
}

static void print_changed(json_t *key)
{
	printf("Changed key %s of tenant %s (expires: %s).\n", text_of(key, "key_name"),
	       text_of(key, "name"), expiry_of(key));
	print_unconfirmed(key);
}

static void print_removed(json_t *key)
{
	printf("Removed key %s of tenant %s.\n", text_of(key, "key_name"), text_of(key, "name"));
	print_unconfirmed(key);
}

static void print_read_key(json_t *result)
{
	if (*text_of(result, "read_key"))
		printf("The read-only key, which replaces any other and is not shown again:\n%s\n",
		       text_of(result, "read_key"));
	else
		puts("There is no read-only key now.");
}

static bool run_on_key(const struct invocation *call, const char *path, void (*print)(json_t *key),
                       struct error *error)
{
	const struct key_options *options = call->options;
	json_t *input = named_input(call, error);

	if (input && put_text(input, "key_name", call->operands[1], error) &&
	    put_text(input, "expires", options->expires, error))
		return admin_run(call, path, input, print, error);
	json_decref(input);
	return false;
}

static bool add(struct invocation *call, struct error *error)
{
	return run_on_key(call, "tenants/keys/add", print_added, error);
}

static bool list(struct invocation *call, struct error *error)
{
	if (!call->operand_count)
		return admin_run(call, "tenants/keys", NULL, print_keys, error);
	char *name = url_escape(call->operands[0], "");
	char *path = xformat("tenants/keys?name=%s", name);
	bool listed = admin_run(call, path, NULL, print_keys, error);

	free(path);
	free(name);
	return listed;
}

static bool set(struct invocation *call, struct error *error)
{
	const struct key_options *options = call->options;

	return options->expires ? run_on_key(call, "tenants/keys/set", print_changed, error)
	                        : fail(error, "give --expires; see --help");
}

static bool remove_key(struct invocation *call, struct error *error)
{
	return run_on_key(call, "tenants/keys/rm", print_removed, error);
}

static bool set_read_key(struct invocation *call, struct error *error)
{
	const struct key_options *options = call->options;

	return admin_run(call, "admin/read-key", json_pack("{s:b}", "remove", options->remove),
	                 print_read_key, error);
}

#define ON_ONE_KEY                                                                                 \
	.operands = "TENANT NAME", .min_operands = 2, .max_operands = 2, .roles = ROLE_ADMIN,      \
	.options_size = sizeof(struct key_options)

const struct command command_tenant_key_add = {
	.name = "tenant key add",
	ON_ONE_KEY,
	.flags = expiry_flags,
	.summary = "Give a tenant one more API key, and show it",
	.example = "kvyard tenant key add acme ci --expires 90d",
	.run = add,
};

const struct command command_tenant_key_ls = {
	.name = "tenant key ls",
	.operands = "[TENANT]",
	.max_operands = 1,
	.summary = "List the names and expiry of API keys",
	.example = "kvyard tenant key ls acme",
	.roles = ROLE_ADMIN,
	.run = list,
};

const struct command command_tenant_key_set = {
	.name = "tenant key set",
	ON_ONE_KEY,
	.flags = expiry_flags,
	.summary = "Change when an API key expires",
	.example = "kvyard tenant key set acme default --expires 2h",
	.run = set,
};

const struct command command_tenant_key_rm = {
	.name = "tenant key rm",
	ON_ONE_KEY,
	.summary = "Remove an API key, and end what uses it",
	.example = "kvyard tenant key rm acme ci",
	.run = remove_key,
};

const struct command command_admin_read_key = {
	.name = "admin read-key",
	.flags = read_key_flags,
	.options_size = sizeof(struct key_options),
	.summary = "Make or replace the read-only key, for the status page and lists",
	.example = "kvyard admin read-key\nkvyard admin read-key --remove",
	.roles = ROLE_ADMIN,
	.run = set_read_key,
};

#include "base/units.h"
#include "cli/admin.h"
#include "cli/entry.h"

#include <inttypes.h>

struct quotas {
	uint64_t bytes, pins, writers, requests, rate, token_rate, weight;
	struct flag_list models;
	bool all_models;
	const char *selector;
};

static const struct flag quota_flags[] = {
	{"max-bytes", FLAG_SIZE, offsetof(struct quotas, bytes),
         .help = "Bytes of blocks on each worker; 0 for no quota", .max = INT64_MAX},
	{"max-pins", FLAG_COUNT, offsetof(struct quotas, pins),
         .help = "Blocks pinned at once on each worker; 0 for the default", .max = UINT32_MAX},
	{"max-writers", FLAG_COUNT, offsetof(struct quotas, writers),
         .help = "Puts under way on each worker; 0 for the default", .max = UINT32_MAX},
	{"max-requests", FLAG_COUNT, offsetof(struct quotas, requests),
         .help = "Requests at once on each frontend; 0 for the default of 1024", .max = UINT32_MAX},
	{"requests-per-minute", FLAG_COUNT, offsetof(struct quotas, rate),
         .help = "On each frontend; 0 for no limit", .max = UINT32_MAX},
	{"tokens-per-minute", FLAG_COUNT, offsetof(struct quotas, token_rate),
         .help = "Over all frontends; 0 for no limit", .max = INT64_MAX},
	{"weight", FLAG_COUNT, offsetof(struct quotas, weight),
         .help = "Its share of a busy model, from 1 (the default) to 10000", .max = UINT32_MAX},
	{"model", FLAG_LIST, offsetof(struct quotas, models),
         .help = "A model that it may use, and no others; repeat it for more",
         .max = FLAG_LIST_ROOM},
	{"all-models", FLAG_SWITCH, offsetof(struct quotas, all_models),
         .help = "Let it use every model again"},
	{"selector", FLAG_TEXT, offsetof(struct quotas, selector), .once = true,
         .help = "Keep its requests and blocks on nodes added with these KEY=VALUE labels; '' for "
                 "any"},
	{0},
};

static const struct quotas unset = {.bytes = UNSET,
                                    .pins = UNSET,
                                    .writers = UNSET,
                                    .requests = UNSET,
                                    .rate = UNSET,
                                    .token_rate = UNSET,
                                    .weight = UNSET};

static bool put_models(json_t *input, const struct quotas *quotas, struct error *error)
{
	if (quotas->all_models && quotas->models.count)
		return fail(error, "give --model or --all-models, not both");
	return (!quotas->all_models && !quotas->models.count) ||
	       put_list(input, "models", "--model", &quotas->models, error);
}

json_t *tenant_input(const struct invocation *call, struct error *error)
{
	const struct quotas *quotas = call->options;
	json_t *input = named_input(call, error);

	put_count(input, "max_bytes", quotas->bytes);
	put_count(input, "max_pins", quotas->pins);
	put_count(input, "max_writers", quotas->writers);
	put_count(input, "max_requests", quotas->requests);
	put_count(input, "requests_per_minute", quotas->rate);
	put_count(input, "tokens_per_minute", quotas->token_rate);
	put_count(input, "weight", quotas->weight);
	if (input && put_text(input, "selector", quotas->selector, error) &&
	    put_models(input, quotas, error))
		return input;
	json_decref(input);
	return NULL;
}

static json_t *limit_cell(const json_t *tenant, const char *key, const char *zero)
{
	uint64_t value = count_of(tenant, key);

	return value ? json_sprintf("%" PRIu64, value) : json_string(zero);
}

static void print_tenants(json_t *tenants)
{
	json_t *rows =
		json_pack("[[ssssssssss]]", "NAME", "MAX BYTES", "PINS", "WRITERS", "REQUESTS",
	                  "A MINUTE", "MODELS", "NODES", "TOKENS A MINUTE", "WEIGHT");
	json_t *tenant;
	size_t i;

	json_array_foreach (tenants, i, tenant) {
		uint64_t bytes = count_of(tenant, "max_bytes");

		json_array_append_new(rows,
		                      json_pack("[ssoooooooo]", text_of(tenant, "name"),
		                                bytes ? format_size(bytes).text : "none",
		                                limit_cell(tenant, "max_pins", "default"),
		                                limit_cell(tenant, "max_writers", "default"),
		                                limit_cell(tenant, "max_requests", "default"),
		                                limit_cell(tenant, "requests_per_minute", "any"),
		                                list_cell(tenant, "models", "all"),
		                                list_cell(tenant, "selector", "all"),
		                                limit_cell(tenant, "tokens_per_minute", "any"),
		                                limit_cell(tenant, "weight", "1")));
	}
	print_table(rows);
}

static void print_key(json_t *result)
{
	printf("The API key of tenant %s, which is not shown again:\n%s\n", text_of(result, "name"),
	       text_of(result, "api_key"));
	print_unconfirmed(result);
}

static void print_changed(json_t *result)
{
	printf("Changed tenant %s.\n", text_of(result, "name"));
	print_unconfirmed(result);
}

static void print_purged(json_t *result)
{
	printf("Removed the blocks of tenant %s.\n", text_of(result, "name"));
	print_unconfirmed(result);
}

static void print_removed(json_t *result)
{
	printf("Removed tenant %s and its blocks.\n", text_of(result, "name"));
	print_unconfirmed(result);
}

static bool list(struct invocation *call, struct error *error)
{
	return admin_run(call, "tenants", NULL, print_tenants, error);
}

static bool add(struct invocation *call, struct error *error)
{
	json_t *input = tenant_input(call, error);

	return input && admin_run(call, "tenants/add", input, print_key, error);
}

static bool set(struct invocation *call, struct error *error)
{
	json_t *input = tenant_input(call, error);

	if (json_object_size(input) == 1) {
		json_decref(input);
		return fail(error, "give something to change; see --help");
	}
	return input && admin_run(call, "tenants/set", input, print_changed, error);
}

static bool rotate(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "tenants/rotate", print_key, error);
}

static bool purge(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "tenants/purge", print_purged, error);
}

static bool remove_tenant(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "tenants/rm", print_removed, error);
}

#define WITH_QUOTAS .flags = quota_flags, .options_size = sizeof(unset), .initial_options = &unset

const struct command command_tenant_add = {
	.name = "tenant add",
	ADMIN_WITH_NAME,
	WITH_QUOTAS,
	.summary = "Add a tenant and show its API key",
	.example = "kvyard tenant add acme --max-bytes 4GiB",
	.run = add,
};

const struct command command_tenant_ls = {
	.name = "tenant ls",
	.summary = "List the tenants",
	.example = "kvyard tenant ls",
	.roles = ROLE_ADMIN,
	.run = list,
};

const struct command command_tenant_set = {
	.name = "tenant set",
	ADMIN_WITH_NAME,
	WITH_QUOTAS,
	.summary = "Change a tenant's quotas, limits, models or selector",
	.example = "kvyard tenant set acme --max-bytes 8GiB",
	.run = set,
};

const struct command command_tenant_rotate = {
	.name = "tenant rotate",
	ADMIN_WITH_NAME,
	.summary = "Replace a tenant's default API key at once",
	.example = "kvyard tenant rotate acme",
	.run = rotate,
};

const struct command command_tenant_purge = {
	.name = "tenant purge",
	ADMIN_WITH_NAME,
	.summary = "Remove a tenant's blocks from every worker",
	.example = "kvyard tenant purge acme",
	.run = purge,
};

const struct command command_tenant_rm = {
	.name = "tenant rm",
	ADMIN_WITH_NAME,
	.summary = "Remove a tenant, its keys and its blocks",
	.example = "kvyard tenant rm acme",
	.run = remove_tenant,
};

#include "base/units.h"
#include "cli/admin.h"

#include <inttypes.h>

struct label_options {
	struct flag_list labels, removals;
};

static const struct flag set_flags[] = {
	{"label", FLAG_LIST, offsetof(struct label_options, labels),
         .help = "KEY=VALUE to add, in place of that key's earlier value"},
	{"remove-label", FLAG_LIST, offsetof(struct label_options, removals),
         .help = "KEY or KEY=VALUE to remove"},
	{0},
};

static void print_nodes(json_t *nodes)
{
	json_t *rows = json_pack("[[ssssssss]]", "NAME", "STATE", "MODELS", "BLOCKS", "RAM", "DISK",
	                         "DATA URL", "LABELS");
	json_t *node;
	size_t i;

	json_array_foreach (nodes, i, node)
		json_array_append_new(
			rows,
			json_pack("[ssoossso]", text_of(node, "name"), text_of(node, "state"),
		                  json_sprintf("%zu",
		                               json_array_size(json_object_get(node, "models"))),
		                  json_sprintf("%" PRIu64, count_of(node, "blocks")),
		                  format_size(count_of(node, "ram_bytes")).text,
		                  format_size(count_of(node, "disk_bytes")).text,
		                  text_of(node, "data_url"), list_cell(node, "admin_labels", "")));
	print_table(rows);
}

static bool list(struct invocation *call, struct error *error)
{
	return admin_run(call, "nodes", NULL, print_nodes, error);
}

static void print_list(const json_t *result, const char *key, const char *heading)
{
	json_t *cell = list_cell(result, key, "");

	if (json_string_length(cell))
		printf("%s: %s\n", heading, json_string_value(cell));
	json_decref(cell);
}

static void print_labels(json_t *result)
{
	json_t *labels = list_cell(result, "admin_labels", "none");

	printf("The labels of node %s: %s\n", text_of(result, "name"), json_string_value(labels));
	json_decref(labels);
	print_list(result, "absent", "It had no such label from `node add` or `node set`");
	print_list(
		result, "needs_reload",
		"These keep their earlier command and environment there until they are unloaded");
	if (json_is_true(json_object_get(result, "needs_upgrade")))
		puts("Tenants' selectors follow these labels. Models follow its join file until "
		     "the "
		     "worker is upgraded.");
	print_unconfirmed(result);
}

static bool set(struct invocation *call, struct error *error)
{
	const struct label_options *options = call->options;
	json_t *input = named_input(call, error);
	bool done = input && put_joined(input, "labels", &options->labels, error) &&
	            put_joined(input, "remove_labels", &options->removals, error) &&
	            admin_run(call, "nodes/set", json_incref(input), print_labels, error);

	json_decref(input);
	return done;
}

const struct command command_node_set = {
	.name = "node set",
	ADMIN_WITH_NAME,
	.summary = "Change a worker's labels, with no new join file",
	.example = "kvyard node set orin-1 --label site=office --remove-label spare",
	.flags = set_flags,
	.options_size = sizeof(struct label_options),
	.run = set,
};

const struct command command_node_ls = {
	.name = "node ls",
	.summary = "List the workers",
	.example = "kvyard node ls --json",
	.roles = ROLE_ADMIN,
	.run = list,
};

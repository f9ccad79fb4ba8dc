#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/admin.h"
#include "cli/progress.h"
#include "http/json.h"

#include <inttypes.h>
#include <string.h>

#define MAX_REQUEST (15 * MIB) /* the frontend takes 16 with the options */
#define MAX_KEEP (3650 * 24 * HOUR)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NOT_GIVEN (-1)

struct warm_options {
	const char *file, *tenant;
	struct flag_list selector;
	kvy_duration keep;
};

static const struct flag warm_flags[] = {
	{"file", FLAG_TEXT, offsetof(struct warm_options, file), .letter = 'f', .once = true,
         .help = "the JSON body of a request that has the prefix; - for standard input"},
	{"selector", FLAG_LIST, offsetof(struct warm_options, selector),
         .help = "KEY=VALUE of the nodes to copy it to; by default, wherever the model may run"},
	{"tenant", FLAG_TEXT, offsetof(struct warm_options, tenant), .once = true,
         .fallback = "default", .help = "whose requests will use it"},
	{"keep", FLAG_DURATION, offsetof(struct warm_options, keep),
         .help = "protect it from eviction for this long, and give it to nodes that join"},
	{0},
};

static json_t *read_request(const char *path, struct error *error)
{
	bool is_stdin = strcmp(path, "-") == 0;
	size_t size, mark = strlen(BYTE_ORDER_MARK);
	char *text = is_stdin ? file_read_stream(stdin, "standard input", MAX_REQUEST, &size, error)
	                      : file_read(path, MAX_REQUEST, &size, error);
	json_t *request = NULL;

	if (!text)
		return NULL;
	if (strncmp(text, BYTE_ORDER_MARK, mark) != 0)
		mark = 0;
	if (memchr(text, '\0', size))
		error_format(error, "it is UTF-16 or no text at all; save it as UTF-8");
	else if (text[mark + strspn(text + mark, " \t\r\n")] != '{')
		error_format(error,
		             "it must be the JSON body of a request, such as "
		             "{\"messages\": [{\"role\": \"system\", \"content\": \"...\"}]}");
	else
		request = json_parse_body(text + mark, size - mark, error);
	if (!request)
		error_prefix(error, "%s", is_stdin ? "standard input" : path);
	free(text);
	return request;
}

static bool fill_input(json_t *input, const struct warm_options *options, struct error *error)
{
	if (!options->file)
		return fail(error, "give --file REQUEST.json, or --file - for standard input");
	if (options->keep != NOT_GIVEN && (options->keep < SECOND || options->keep > MAX_KEEP))
		return fail(error, "--keep must be from 1s to 3650d");
	if (options->keep != NOT_GIVEN)
		put_count(input, "keep_ms", (uint64_t)(options->keep / MILLISECOND));
	return put_joined(input, "selector", &options->selector, error) &&
	       put_text(input, "tenant", options->tenant, error) &&
	       json_object_set_new(input, "request", read_request(options->file, error)) == 0;
}

static bool is_in_state(const json_t *object, const char *state)
{
	return strcmp(text_of(object, "state"), state) == 0;
}

static size_t count_warm_nodes(const json_t *prefix)
{
	size_t count = 0, i;
	json_t *node;

	json_array_foreach (json_object_get(prefix, "nodes"), i, node)
		count += is_in_state(node, "warm");
	return count;
}

static void print_cold_nodes(const json_t *prefix, const char *heading)
{
	json_t *node;
	size_t i;

	json_array_foreach (json_object_get(prefix, "nodes"), i, node) {
		const char *cause = text_of(node, "cause");
		char *line = xformat("%s%s: %s", heading, text_of(node, "node"),
		                     *cause ? cause : text_of(node, "state"));

		text_make_printable(line);
		if (!is_in_state(node, "warm"))
			puts(line);
		free(line);
	}
}

static void print_warmed(const json_t *prefix)
{
	printf("Warm on %zu of %zu nodes: %" PRIu64 " tokens, %s. Node %s computed %" PRIu64
	       " of them.\n",
	       count_warm_nodes(prefix), json_array_size(json_object_get(prefix, "nodes")),
	       count_of(prefix, "tokens"), format_size(count_of(prefix, "bytes")).text,
	       text_of(prefix, "computed_on"),
	       count_of(prefix, "tokens") - count_of(prefix, "cached_tokens"));
	print_cold_nodes(prefix, "Node ");
	if (*text_of(prefix, "id"))
		printf("Kept until %s, as %s.\n", text_of(prefix, "expires"),
		       text_of(prefix, "id"));
}

static bool warm(struct invocation *call, struct error *error)
{
	json_t *input = named_input(call, error);
	json_t *result =
		input && fill_input(input, call->options, error)
			? admin_ask(call, "cache/warm", json_incref(input), progress_show, error)
			: NULL;

	json_decref(input);
	if (!result)
		return false;
	if (call->json)
		cli_print_json(json_incref(result));
	else
		print_warmed(result);
	bool is_warm = is_in_state(result, "warm") ||
	               fail(error, is_in_state(result, "lost")
	                                   ? "the prefix was lost before it could be copied"
	                                   : "the prefix is not warm on every node that is online");
	json_decref(result);
	return is_warm;
}

static json_t *prefix_row(const json_t *prefix)
{
	return json_pack("[sssoosoos]", text_of(prefix, "id"), text_of(prefix, "model"),
	                 text_of(prefix, "tenant"), list_cell(prefix, "selector", "-"),
	                 json_sprintf("%" PRIu64, count_of(prefix, "tokens")),
	                 format_size(count_of(prefix, "bytes")).text,
	                 json_sprintf("%zu/%zu", count_warm_nodes(prefix),
	                              json_array_size(json_object_get(prefix, "nodes"))),
	                 json_string(text_of(prefix, "state")), text_of(prefix, "expires"));
}

static void print_prefixes(json_t *prefixes)
{
	json_t *rows = json_pack("[[sssssssss]]", "ID", "MODEL", "TENANT", "SELECTOR", "TOKENS",
	                         "SIZE", "NODES", "STATE", "EXPIRES");
	json_t *prefix;
	size_t i;

	json_array_foreach (prefixes, i, prefix)
		json_array_append_new(rows, prefix_row(prefix));
	print_table(rows);
	json_array_foreach (prefixes, i, prefix) {
		const char *id = text_of(prefix, "id");
		char *heading = xformat("%s, node ", id);

		if (is_in_state(prefix, "outdated"))
			printf("%s is of an earlier revision of its model; warm it again\n", id);
		else if (is_in_state(prefix, "lost"))
			printf("%s is on no node that is online; warm it again\n", id);
		else
			print_cold_nodes(prefix, heading);
		free(heading);
	}
}

static bool list(struct invocation *call, struct error *error)
{
	return admin_run(call, "cache", NULL, print_prefixes, error);
}

static void print_removed(json_t *result)
{
	printf("%s is no longer kept. Its blocks stay until they are evicted.\n",
	       text_of(result, "id"));
	print_unconfirmed(result);
}

static bool remove_prefix(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "cache/rm", print_removed, error);
}

const struct command command_cache_warm = {
	.name = "cache warm",
	.operands = "MODEL",
	.min_operands = 1,
	.max_operands = 1,
	.roles = ROLE_ADMIN,
	.summary = "Compute a system prompt or a document once, and copy it to the nodes",
	.example = "kvyard cache warm chat --file request.json --selector site=office --keep 7d",
	.flags = warm_flags,
	.options_size = sizeof(struct warm_options),
	.initial_options = &(const struct warm_options){.keep = NOT_GIVEN},
	.run = warm,
};

const struct command command_cache_ls = {
	.name = "cache ls",
	.summary = "List the kept prefixes, and the nodes that lack them",
	.example = "kvyard cache ls --json",
	.roles = ROLE_ADMIN,
	.run = list,
};

const struct command command_cache_rm = {
	.name = "cache rm",
	.operands = "ID",
	.min_operands = 1,
	.max_operands = 1,
	.roles = ROLE_ADMIN,
	.summary = "Stop keeping a prefix",
	.example = "kvyard cache rm 3f9c2a71",
	.run = remove_prefix,
};

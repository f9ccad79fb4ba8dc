/* The commands that change who is in the cluster, and who runs it. */
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/admin.h"
#include "trust/document.h"
#include "trust/join.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

struct add_options {
	struct flag_list labels;
	const char *advertise, *listen, *output, *nats_creds;
	bool replace;
};

#define AT(field) offsetof(struct add_options, field)

static const struct flag add_flags[] = {
	{"label", FLAG_LIST, AT(labels), .help = "KEY=VALUE for selectors; repeat it for more"},
	{"advertise", FLAG_TEXT, AT(advertise), .once = true,
         .help = "HOST[:PORT] at which peers and clients reach it; its own address if unset"},
	{"data-listen", FLAG_TEXT, AT(listen),
         .help = "HOST:PORT where it listens, if a port-forward makes that differ; or none"},
	{"output", FLAG_TEXT, AT(output),
         .help = "Where to write the join file (default NAME.join)"},
	{"replace", FLAG_SWITCH, AT(replace),
         .help = "Give a node that exists a new file and labels, and revoke its old file"},
	{"nats-creds", FLAG_TEXT, AT(nats_creds),
         .help = "Its .creds file, for a NATS deployment of your own that uses JWTs"},
	{0},
};

static void print_revocation(const json_t *result)
{
	if (json_is_false(json_object_get(result, "revoked_in_nats")))
		printf("Frontends ignore its old credentials, but NATS has not confirmed that it "
		       "refuses them. Frontends keep telling the servers of `kvyard init`; from "
		       "others, remove its user (%s).\n",
		       text_of(result, "revoked"));
}

static json_t *add_input(const struct invocation *call, struct error *error)
{
	const struct add_options *options = call->options;
	json_t *input = named_input(call, error);
	bool valid = input && put_joined(input, "labels", &options->labels, error) &&
	             put_text(input, "advertise", options->advertise, error) &&
	             put_text(input, "listen", options->listen, error);

	json_object_set_new(input, "replace", json_boolean(options->replace));
	if (valid)
		return input;
	json_decref(input);
	return NULL;
}

/* The credentials are handed out only once, so find out first whether they can be kept. */
static bool check_output(const char *path, bool replace, bool *created, struct error *error)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int cause = errno;

	*created = fd >= 0;
	if (fd >= 0)
		return close(fd) == 0;
	if (access(path, F_OK) != 0)
		return fail(error, "cannot write %s: %s", path, strerror(cause));
	return file_check_replaceable(path, error) &&
	       (replace || fail(error, "%s exists; give another --output, or --replace", path));
}

static void report_added(const struct invocation *call, json_t *result, const char *path)
{
	const struct add_options *options = call->options;
	struct host_port nats;
	bool local = join_nats_address(text_of(json_object_get(result, "join"), "nats_url"), &nats,
	                               &(bool){0}, &(struct error){0}) &&
	             net_is_loopback(nats.host);

	json_object_del(result, "join");
	if (options->nats_creds)
		json_object_del(result, "nats_user");
	json_object_set_new(result, "join_file", json_string(path));
	if (call->json) {
		cli_print_json(json_incref(result));
		return;
	}
	print_nats_user(result);
	print_revocation(result);
	printf("Wrote %s, which holds the credentials of node %s. Copy it there, and run:\n"
	       "  kvyard worker --join %s\n",
	       path, text_of(result, "name"), path);
	if (local)
		printf("This cluster's NATS is on loopback, which only its own host reaches. "
		       "`kvyard init --frontend HOST` makes one for many hosts.\n");
}

static bool add_as(const struct invocation *call, const char *path, const json_t *creds,
                   struct error *error)
{
	json_t *input = add_input(call, error);
	json_t *result = input ? admin_ask(call, "nodes/add", input, NULL, error) : NULL;
	json_t *join = json_object_get(result, "join");

	json_object_update(join, (json_t *)creds);
	bool added = result && (document_write(path, join, error) ||
	                        fail_within(error, "the node was added, and needs --replace"));
	if (added)
		report_added(call, result, path);
	json_decref(result);
	return added;
}

static bool add(struct invocation *call, struct error *error)
{
	const struct add_options *options = call->options;
	char *name = text_lower(text_trimmed_copy(call->operands[0]));
	char *path = options->output ? xstrdup(options->output) : xformat("%s.join", name);
	json_t *creds = json_object();
	bool created = false;
	/* The frontend refuses a bad name, which must not become a path meanwhile. */
	bool added = (!options->nats_creds || join_take_creds(creds, options->nats_creds, error)) &&
	             (!member_name_is_valid(name) ||
	              check_output(path, options->replace, &created, error)) &&
	             add_as(call, path, creds, error);

	if (created && !added)
		unlink(path);
	json_decref(creds);
	free(path);
	free(name);
	return added;
}

static void print_handover(const json_t *handover)
{
	json_t *nodes = list_cell(handover, "nodes", "");
	char *shortfall = xstrdup(text_of(handover, "shortfall"));
	uint64_t blocks = count_of(handover, "blocks");

	text_make_printable(shortfall);
	if (blocks)
		printf("Other nodes hold %" PRIu64 " of its %" PRIu64 " blocks (%s of %s).\n",
		       count_of(handover, "handed_blocks"), blocks,
		       format_size(count_of(handover, "handed_bytes")).text,
		       format_size(count_of(handover, "bytes")).text);
	if (json_string_length(nodes))
		printf("It handed %s to %s.\n",
		       format_size(count_of(handover, "copied_bytes")).text,
		       json_string_value(nodes));
	if (*shortfall)
		printf("%s not handed over: %s.\n", blocks ? "The rest were" : "Its blocks were",
		       shortfall);
	free(shortfall);
	json_decref(nodes);
}

static void print_drained(json_t *result)
{
	printf("Node %s has no requests, and gets none until `kvyard node resume`.\n",
	       text_of(result, "name"));
	print_handover(json_object_get(result, "handover"));
	json_t *unreplaced = list_cell(result, "unreplaced", "");
	if (json_string_length(unreplaced))
		printf("No other node can take these of its models: %s\n",
		       json_string_value(unreplaced));
	json_decref(unreplaced);
}

static void print_resumed(json_t *result)
{
	printf("Node %s takes requests again.\n", text_of(result, "name"));
}

static void print_removed(json_t *result)
{
	printf("Removed node %s.\n", text_of(result, "name"));
	print_revocation(result);
}

static void print_admin_key(json_t *result)
{
	printf("The new admin key for KVYARD_ADMIN_KEY, which is not shown again:\n%s\n",
	       text_of(result, "admin_key"));
}

static bool drain(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "nodes/drain", print_drained, error);
}

static bool resume(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "nodes/resume", print_resumed, error);
}

static bool remove_node(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "nodes/rm", print_removed, error);
}

static bool rotate(struct invocation *call, struct error *error)
{
	return admin_run(call, "admin/rotate", json_object(), print_admin_key, error);
}

const struct command command_node_add = {
	.name = "node add",
	ADMIN_WITH_NAME,
	.summary = "Write the join file of a new worker",
	.example = "kvyard node add orin-1 --label site=lab --label gpu=orin",
	.flags = add_flags,
	.options_size = sizeof(struct add_options),
	.run = add,
};

const struct command command_node_drain = {
	.name = "node drain",
	ADMIN_WITH_NAME,
	.summary = "Move a worker's models and blocks elsewhere, and wait for its requests",
	.example = "kvyard node drain orin-1",
	.run = drain,
};

const struct command command_node_resume = {
	.name = "node resume",
	ADMIN_WITH_NAME,
	.summary = "Send requests to a drained worker again",
	.example = "kvyard node resume orin-1",
	.run = resume,
};

const struct command command_node_rm = {
	.name = "node rm",
	ADMIN_WITH_NAME,
	.summary = "Remove a worker and revoke its join file",
	.example = "kvyard node rm orin-1",
	.run = remove_node,
};

const struct command command_admin_rotate = {
	.name = "admin rotate",
	.summary = "Replace the admin key on every frontend",
	.example = "kvyard admin rotate",
	.roles = ROLE_ADMIN,
	.run = rotate,
};

#include "base/units.h"
#include "cli/admin.h"

#include <string.h>

struct node_options {
	const char *node;
	bool cancel;
	bool follow;
};

#define AT(field) offsetof(struct node_options, field)

static const struct flag load_flags[] = {
	{"node", FLAG_TEXT, AT(node), .once = true, .help = "On this worker"},
	{"cancel", FLAG_SWITCH, AT(cancel),
         .help = "Stop its loads instead; Ctrl-C only stops waiting"},
	{0},
};

static const struct flag unload_flags[] = {
	{"node", FLAG_TEXT, AT(node), .once = true, .help = "Only on this worker"},
	{0},
};

static const struct flag logs_flags[] = {
	{"node", FLAG_TEXT, AT(node), .once = true, .help = "Only of this worker"},
	{"follow", FLAG_SWITCH, AT(follow), .help = "Keep printing new lines"},
	{0},
};

static bool run_on_node(struct invocation *call, const char *path, void (*print)(json_t *result),
                        struct error *error)
{
	const struct node_options *options = call->options;
	json_t *input = named_input(call, error);

	json_object_set_new(input, "only_loads", json_boolean(options->cancel));
	json_object_set_new(input, "follow", json_boolean(options->follow));
	bool done = input && put_text(input, "node", options->node, error) &&
	            admin_run(call, path, json_incref(input), print, error);

	json_decref(input);
	return done;
}

static void print_loaded(json_t *result)
{
	printf("Model %s is ready on %s: %s staged, loaded in %s of a budget of %s.\n",
	       text_of(result, "name"), text_of(result, "node"),
	       format_size(count_of(result, "bytes")).text,
	       format_duration((kvy_duration)count_of(result, "loading_ms") * MILLISECOND).text,
	       text_of(result, "budget"));
}

static void print_cancelled(json_t *result)
{
	printf("Model %s is no longer being loaded. What was staged is kept.\n",
	       text_of(result, "name"));
	print_unconfirmed(result);
}

static bool load(struct invocation *call, struct error *error)
{
	const struct node_options *options = call->options;

	return options->cancel ? run_on_node(call, "models/unload", print_cancelled, error)
	                       : run_on_node(call, "models/load", print_loaded, error);
}

static bool logs(struct invocation *call, struct error *error)
{
	return run_on_node(call, "models/logs", NULL, error);
}

static void print_unloaded(json_t *result)
{
	printf("Unloaded model %s.\n", text_of(result, "name"));
	print_unconfirmed(result);
}

static bool unload(struct invocation *call, struct error *error)
{
	return run_on_node(call, "models/unload", print_unloaded, error);
}

static void print_removed(json_t *result)
{
	const char *fate = "Its files are untouched";

	if (json_object_get(result, "cancelled_download"))
		fate = "Its download is cancelled";
	else if (json_object_get(result, "downloaded"))
		fate = "Its download is deleted a day after its last use";
	printf("Removed model %s. %s.\n", text_of(result, "name"), fate);
	print_unconfirmed(result);
}

static bool remove_model(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "models/rm", print_removed, error);
}

static void print_rolled_back(json_t *model)
{
	if (json_object_get(model, "cancelled_download"))
		printf("Cancelled the download; model %s is unchanged.\n", text_of(model, "name"));
	else if (*text_of(model, "revision"))
		printf("Rolled model %s back to revision %.12s.\n", text_of(model, "name"),
		       text_of(model, "revision"));
	else
		printf("Rolled model %s back.\n", text_of(model, "name"));
}

static bool roll_back(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "models/rollback", print_rolled_back, error);
}

static json_t *replicas_cell(const json_t *model)
{
	json_t *replicas = json_object_get(model, "replicas");
	char *text = xstrdup(json_array_size(replicas) ? "" : "none");
	json_t *replica;
	size_t i;

	json_array_foreach (replicas, i, replica) {
		const char *health = text_of(replica, "health");
		bool is_sick = *health && strcmp(health, "healthy") != 0;
		bool is_old = json_is_false(json_object_get(replica, "current"));
		bool only_prefills = strcmp(text_of(replica, "prefills"), "only") == 0;
		char *longer =
			xformat("%s%s%s %s%s%s", text, i ? ", " : "", text_of(replica, "node"),
		                is_sick ? health : text_of(replica, "phase"),
		                only_prefills ? " (prefill)" : "", is_old ? " (old)" : "");

		free(text);
		text = longer;
	}
	json_t *cell = json_string(text);
	free(text);
	return cell;
}

static void print_no_reuse(const json_t *model)
{
	json_t *replica;
	size_t i;

	json_array_foreach (json_object_get(model, "replicas"), i, replica)
		if (*text_of(replica, "no_reuse"))
			printf("Model %s serves without the block store on %s: %s\n",
			       text_of(model, "name"), text_of(replica, "node"),
			       text_of(replica, "no_reuse"));
}

static void print_old_nodes(const json_t *model)
{
	json_t *node;
	size_t i;

	json_array_foreach (json_object_get(model, "old_nodes"), i, node)
		printf("Model %s: node %s runs a kvyard that is too old for %s; upgrade it.\n",
		       text_of(model, "name"), text_of(node, "node"), text_of(node, "too_old_for"));
}

static void print_update(const json_t *model)
{
	const json_t *update = json_object_get(model, "update");

	if (json_object_get(update, "cause"))
		printf("The update of model %s has halted: %s\n", text_of(model, "name"),
		       text_of(update, "cause"));
	else if (update)
		printf("Model %s is being updated.\n", text_of(model, "name"));
}

static void print_download(const json_t *model)
{
	const json_t *download = json_object_get(model, "download");
	const char *trouble = text_of(download, "trouble");

	if (*text_of(download, "error"))
		printf("Run `kvyard model add` again, or `kvyard model %s`: %s\n",
		       *text_of(model, "revision") ? "rollback" : "rm", text_of(download, "error"));
	else if (download)
		printf("Model %s is downloading from %s: %s of %s%s%s.\n", text_of(model, "name"),
		       text_of(download, "path"),
		       format_size(count_of(download, "downloaded_bytes")).text,
		       format_size(count_of(download, "bytes")).text,
		       *trouble ? "; retrying: " : "", trouble);
}

static void print_models(json_t *models)
{
	json_t *rows = json_pack("[[sssss]]", "NAME", "SIZE", "BUDGET", "REVISION", "REPLICAS");
	json_t *model;
	size_t i;

	json_array_foreach (models, i, model)
		json_array_append_new(
			rows, json_pack("[sssoo]", text_of(model, "name"),
		                        format_size(count_of(model, "bytes")).text,
		                        format_duration((kvy_duration)count_of(model, "budget_ms") *
		                                        MILLISECOND)
		                                .text,
		                        json_sprintf("%.12s", text_of(model, "revision")),
		                        replicas_cell(model)));
	print_table(rows);
	json_array_foreach (models, i, model)
		if (*text_of(model, "trouble"))
			printf("Below --min-replicas: %s\n", text_of(model, "trouble"));
	json_array_foreach (models, i, model) {
		print_download(model);
		print_update(model);
		print_no_reuse(model);
		print_old_nodes(model);
		if (*text_of(model, "prefill_trouble"))
			printf("No prefiller: %s\n", text_of(model, "prefill_trouble"));
	}
}

static bool list(struct invocation *call, struct error *error)
{
	return admin_run(call, "models", NULL, print_models, error);
}

#define WITH(table) .flags = (table), .options_size = sizeof(struct node_options)

const struct command command_model_load = {
	.name = "model load",
	ADMIN_WITH_NAME,
	WITH(load_flags),
	.summary = "Stage and load a model on one worker, and wait",
	.example = "kvyard model load smol --node w2",
	.run = load,
};

const struct command command_model_unload = {
	.name = "model unload",
	ADMIN_WITH_NAME,
	WITH(unload_flags),
	.summary = "Stop a model's engines",
	.example = "kvyard model unload smol",
	.run = unload,
};

const struct command command_model_rollback = {
	.name = "model rollback",
	ADMIN_WITH_NAME,
	.summary = "Go back to the model's revision before the last update, and wait",
	.example = "kvyard model rollback smol",
	.run = roll_back,
};

const struct command command_model_ls = {
	.name = "model ls",
	.summary = "List the models and where they run",
	.example = "kvyard model ls",
	.roles = ROLE_ADMIN,
	.run = list,
};

const struct command command_model_rm = {
	.name = "model rm",
	ADMIN_WITH_NAME,
	.summary = "Unload a model and forget it",
	.example = "kvyard model rm smol",
	.run = remove_model,
};

const struct command command_model_logs = {
	.name = "model logs",
	ADMIN_WITH_NAME,
	WITH(logs_flags),
	.summary = "Show the latest output of a model's engines",
	.example = "kvyard model logs smol --follow",
	.run = logs,
};

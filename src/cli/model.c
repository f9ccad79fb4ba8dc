#include "base/units.h"
#include "cli/admin.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

struct add_options {
	struct flag_list adapters;
	uint64_t context, slots, threads;
	const char *gpu_layers;
	const char *chat_template;
	bool replace;
};

struct node_options {
	const char *node;
};

#define ADD(field) offsetof(struct add_options, field)

static const struct flag add_flags[] = {
	{"adapter", FLAG_LIST, ADD(adapters),
         .help = "A LoRA adapter in GGUF, as FILE or FILE:SCALE"},
	{"context", FLAG_COUNT, ADD(context), .help = "Tokens that one request may use",
         .max = UINT32_MAX},
	{"slots", FLAG_COUNT, ADD(slots), .help = "Requests that run at once", .max = UINT32_MAX},
	{"threads", FLAG_COUNT, ADD(threads), .help = "CPU threads of the engine",
         .max = UINT32_MAX},
	{"gpu-layers", FLAG_TEXT, ADD(gpu_layers), .help = "Layers on the GPU: a number, or all"},
	{"chat-template", FLAG_TEXT, ADD(chat_template),
         .help = "The name of a libllama chat template, such as chatml, in place of the model's"},
	{"replace", FLAG_SWITCH, ADD(replace),
         .help = "Take the name even if it stands for another path"},
	{0},
};

static const struct flag node_flags[] = {
	{"node", FLAG_TEXT, offsetof(struct node_options, node), .help = "Only this worker"},
	{0},
};

/* Not realpath(): a link's name is part of the model, and the path need not exist on this host. */
static bool put_path(json_t *object, const char *path, size_t length, struct error *error)
{
	char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);

	while (strncmp(path, "./", 2) == 0 && length > 2) {
		path += 2;
		length -= 2;
	}
	while (length > 1 && path[length - 1] == '/')
		length--;
	char *absolute = xformat("%s%s%.*s", here ? here : "", here ? "/" : "", (int)length, path);
	bool put = length > 0 ? put_text(object, "path", absolute, error)
	                      : fail(error, "the path is empty");
	free(absolute);
	free(here);
	return put;
}

static bool put_adapter(json_t *adapters, const char *text, struct error *error)
{
	json_t *adapter = json_object();
	const char *colon = strrchr(text, ':');
	char *end = NULL;
	double scale = colon ? strtod(colon + 1, &end) : 1;
	bool scaled = colon && end > colon + 1 && !*end && isfinite(scale);

	json_array_append_new(adapters, adapter);
	json_object_set_new(adapter, "scale", json_real(scaled ? scale : 1));
	return put_path(adapter, text, scaled ? (size_t)(colon - text) : strlen(text), error);
}

static void print_added(json_t *model)
{
	printf("Added model %s: %s, revision %.12s, load budget %s.\n", text_of(model, "name"),
	       format_size(count_of(model, "bytes")).text, text_of(model, "revision"),
	       text_of(model, "budget"));
}

static bool add(struct invocation *call, struct error *error)
{
	const struct add_options *options = call->options;
	json_t *adapters = json_array();
	json_t *input =
		json_pack("{s:o,s:I,s:I,s:I,s:b}", "adapters", adapters, "context",
	                  (json_int_t)options->context, "slots", (json_int_t)options->slots,
	                  "threads", (json_int_t)options->threads, "replace", options->replace);
	bool valid = put_text(input, "name", call->operands[0], error) &&
	             put_path(input, call->operands[1], strlen(call->operands[1]), error) &&
	             put_text(input, "gpu_layers", options->gpu_layers, error) &&
	             put_text(input, "chat_template", options->chat_template, error);

	for (size_t i = 0; i < options->adapters.count && valid; i++)
		valid = put_adapter(adapters, options->adapters.items[i], error);
	valid = valid && admin_run(call, "models/add", json_incref(input), print_added, error);
	json_decref(input);
	return valid;
}

static bool run_on_node(struct invocation *call, const char *path, void (*print)(json_t *result),
                        struct error *error)
{
	const struct node_options *options = call->options;
	json_t *input = named_input(call, error);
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

static bool load(struct invocation *call, struct error *error)
{
	return run_on_node(call, "models/load", print_loaded, error);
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
	printf("Removed model %s. Its files are untouched.\n", text_of(result, "name"));
	print_unconfirmed(result);
}

static bool remove_model(struct invocation *call, struct error *error)
{
	return admin_run_named(call, "models/rm", print_removed, error);
}

static json_t *replicas_cell(const json_t *model)
{
	json_t *replicas = json_object_get(model, "replicas");
	char *text = xstrdup(json_array_size(replicas) ? "" : "none");
	json_t *replica;
	size_t i;

	json_array_foreach (replicas, i, replica) {
		char *longer = xformat("%s%s%s %s", text, i ? ", " : "", text_of(replica, "node"),
		                       text_of(replica, "phase"));

		free(text);
		text = longer;
	}
	json_t *cell = json_string(text);
	free(text);
	return cell;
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
}

static bool list(struct invocation *call, struct error *error)
{
	return admin_run(call, "models", NULL, print_models, error);
}

#define WITH_NODE .flags = node_flags, .options_size = sizeof(struct node_options)

const struct command command_model_add = {
	.name = "model add",
	.operands = "NAME PATH",
	.min_operands = 2,
	.max_operands = 2,
	.summary = "Register a model whose files the frontend can read",
	.example = "kvyard model add smol ./SmolLM2-135M-Instruct.gguf",
	.roles = ROLE_ADMIN,
	.flags = add_flags,
	.options_size = sizeof(struct add_options),
	.run = add,
};

const struct command command_model_load = {
	.name = "model load",
	ADMIN_WITH_NAME,
	WITH_NODE,
	.summary = "Stage and load a model on one worker, and wait",
	.example = "kvyard model load smol --node w2",
	.run = load,
};

const struct command command_model_unload = {
	.name = "model unload",
	ADMIN_WITH_NAME,
	WITH_NODE,
	.summary = "Stop a model's engines, or cancel its load",
	.example = "kvyard model unload smol",
	.run = unload,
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

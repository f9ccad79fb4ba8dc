/* The commands that describe a model: `model add` and `model set`. */
#include "base/file.h"
#include "base/units.h"
#include "cli/admin.h"
#include "cli/entry.h"
#include "cli/progress.h"
#include "download/name.h"
#include "frontend/admin/chat_template.h"
#include "http/json.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each field is UNSET, NULL, false or empty unless its flag was given. */
struct model_options {
	uint64_t load_timeout, idle_timeout, min_replicas, max_replicas, max_unavailable;
	const char *selector, *prefill_selector;
	bool prefill_only;
	struct flag_list aliases;

	struct flag_list adapters, companions;
	uint64_t memory, gpus, slots, stall_timeout;
	bool replace;

	uint64_t context, threads;
	const char *gpu_layers, *chat_template, *chat_template_file, *cache_type, *mmproj,
		*sampling;
	struct flag_list engine_args;
	bool allow_media_urls;

	const char *exec, *url, *url_key, *ready, *install, *stop, *tenant, *engine_kind;
	struct flag_list execs_on, environment, environment_on, paths;
	uint64_t install_timeout;
	bool honours_cache_salt, stateless;
};

static const struct model_options unset = {
	.load_timeout = UNSET,
	.idle_timeout = UNSET,
	.min_replicas = UNSET,
	.max_replicas = UNSET,
	.max_unavailable = UNSET,
	.memory = UNSET,
	.gpus = UNSET,
	.slots = UNSET,
	.stall_timeout = UNSET,
	.context = UNSET,
	.threads = UNSET,
	.install_timeout = UNSET,
};

#define AT(field) offsetof(struct model_options, field)
#define COUNT(name, field, text)                                                                   \
	{                                                                                          \
		name, FLAG_COUNT, AT(field), .help = (text), .max = UINT32_MAX                     \
	}

// clang-format off
#define POLICY_FLAGS \
	{"load-timeout", FLAG_DURATION, AT(load_timeout), .strict = true, \
	 .help = "This model's load deadline, unless the frontend overrides it; 0 derives it"}, \
	{"selector", FLAG_TEXT, AT(selector), .once = true, \
	 .help = "Run only on nodes with these KEY=VALUE labels"}, \
	{"prefill-selector", FLAG_TEXT, AT(prefill_selector), .once = true, \
	 .help = "Nodes with these labels prefill long prompts for slower replicas; '' for none"}, \
	{"prefill-only", FLAG_SWITCH, AT(prefill_only), \
	 .help = "Those nodes answer no requests; --prefill-selector without it turns it off"}, \
	{"alias", FLAG_LIST, AT(aliases), \
	 .help = "A further name for requests, in place of its earlier ones; '' for none"}, \
	{"min-replicas", FLAG_COUNT, AT(min_replicas), .max = UINT32_MAX, .takes_all = true, \
	 .help = "Keep this many loaded, or with all one on every node of the selector"}, \
	COUNT("max-replicas", max_replicas, "Add replicas under load, up to this many; 0 adds none"), \
	COUNT("max-unavailable", max_unavailable, \
	      "Nodes that an update may leave without the model at once (default 1)"), \
	{"idle-timeout", FLAG_DURATION, AT(idle_timeout), \
	 .help = "Unload a replica that has been idle this long; 0 keeps it"}
// clang-format on

static const struct flag set_flags[] = {POLICY_FLAGS, {0}};

static const struct flag add_flags[] = {
	{"adapter", FLAG_LIST, AT(adapters), .help = "A LoRA adapter, as PATH or PATH:SCALE"},
	{"companion", FLAG_LIST, AT(companions), .help = "Another path to stage with the model"},
	{"replace", FLAG_SWITCH, AT(replace),
         .help = "Take the name even if it stands for another path"},
	COUNT("context", context, "Built-in engine: tokens that one request may use"),
	COUNT("threads", threads, "Built-in engine: CPU threads"),
	{"gpu-layers", FLAG_TEXT, AT(gpu_layers),
         .help = "Built-in engine: layers on the GPU, a number or all"},
	{"chat-template", FLAG_TEXT, AT(chat_template),
         .help = "Built-in engine: a template's name, such as chatml, or its Jinja, in place of "
                 "the model's"},
	{"chat-template-file", FLAG_TEXT, AT(chat_template_file),
         .help = "Built-in engine: a file of Jinja, in place of the model's template"},
	{"cache-type", FLAG_TEXT, AT(cache_type),
         .help = "Built-in engine: the type of the KV cache, such as q8_0 (default f16)"},
	{"mmproj", FLAG_TEXT, AT(mmproj),
         .help = "Built-in engine: the projector for images, or none (default: one beside the "
                 "model)"},
	{"sampling", FLAG_TEXT, AT(sampling),
         .help = "Built-in engine: defaults for requests, as a JSON object, or model for the "
                 "GGUF's"},
	{"allow-media-urls", FLAG_SWITCH, AT(allow_media_urls),
         .help = "Built-in engine: let requests have the worker fetch images by URL"},
	{"engine-arg", FLAG_LIST, AT(engine_args),
         .help = "Built-in engine: a flag for llama-server, as --engine-arg=--reasoning-budget=0"},
	{"exec", FLAG_TEXT, AT(exec),
         .help = "A server command with {path}, {port} and {name}, in place of the built-in "
                 "engine"},
	{"engine-kind", FLAG_TEXT, AT(engine_kind),
         .help = "What the command runs: vllm or generic (default: vllm if it has `vllm serve`)"},
	{"exec-on", FLAG_LIST, AT(execs_on),
         .help = "SELECTOR:COMMAND, for nodes with those labels"},
	{"env", FLAG_LIST, AT(environment), .help = "NAME=VALUE for the command", .max = 128},
	{"env-on", FLAG_LIST, AT(environment_on),
         .help = "SELECTOR:NAME=VALUE, for nodes with those labels"},
	{"url", FLAG_TEXT, AT(url), .help = "A server that someone else runs, in place of PATH"},
	{"url-key", FLAG_TEXT, AT(url_key), .help = "That server's API key"},
	{"ready", FLAG_TEXT, AT(ready),
         .help = "The path that answers 2xx when it is ready: /health, or /v1/models with --url"},
	{"install", FLAG_TEXT, AT(install),
         .help = "A command to run before each load, outside its budget"},
	{"install-timeout", FLAG_DURATION, AT(install_timeout),
         .help = "Its deadline (default 15m)"},
	{"stop", FLAG_TEXT, AT(stop),
         .help = "A command to run after the engine ends, such as docker rm -f"},
	{"allow-path", FLAG_LIST, AT(paths),
         .help = "A path to proxy besides OpenAI's inference paths"},
	{"tenant", FLAG_TEXT, AT(tenant), .once = true,
         .help = "The one tenant that the server is for (default: default; all for vllm serve)"},
	{"honours-cache-salt", FLAG_SWITCH, AT(honours_cache_salt),
         .help = "Share it among tenants: its cache is keyed by cache_salt"},
	{"stateless", FLAG_SWITCH, AT(stateless),
         .help = "Share it among tenants: it keeps nothing between requests"},
	COUNT("slots", slots,
              "Requests that a replica runs at once (default 4; for other engines 256)"),
	{"memory", FLAG_SIZE, AT(memory),
         .help = "What a replica needs (default: worked out from a GGUF, or the checkpoint's size)",
         .max = INT64_MAX},
	COUNT("gpus", gpus,
              "GPUs that a replica has to itself (default: none, or what vLLM's flags ask for)"),
	{"stall-timeout", FLAG_DURATION, AT(stall_timeout),
         .help = "Restart an engine that makes no progress for this long; 0 never does (default "
                 "30m)"},
	POLICY_FLAGS,
	{0},
};

static void put_duration(json_t *object, const char *key, uint64_t duration)
{
	if (duration != UNSET)
		put_count(object, key, (duration + MILLISECOND - 1) / MILLISECOND);
}

static void put_switch(json_t *object, const char *key, bool value)
{
	if (value)
		json_object_set_new(object, key, json_true());
}

static json_t *new_item(json_t *object, const char *key)
{
	json_t *item = json_object();

	if (!json_object_get(object, key))
		json_object_set_new(object, key, json_array());
	json_array_append_new(json_object_get(object, key), item);
	return item;
}

/* A relative path that does not exist here is the frontend's to resolve, or a hub id. */
static bool put_path(json_t *object, const char *key, const char *text, size_t length,
                     struct error *error)
{
	struct stat status;

	while (length > 1 && text[length - 1] == '/' && !remote_name_has_scheme(text))
		length--;
	char *path = xformat("%.*s", (int)length, text);
	bool local = path[0] != '/' && (path[0] == '.' || lstat(path, &status) == 0);
	char *here = local ? getcwd(NULL, 0) : NULL;
	/* Not realpath(): a link's name is part of the model. */
	char *whole = here ? xformat("%s/%s", here, path + (strncmp(path, "./", 2) == 0 ? 2 : 0))
	                   : xstrdup(path);
	bool put = put_text(object, key, whole, error);
	free(whole);
	free(here);
	free(path);
	return put;
}

static bool put_files(json_t *input, const struct model_options *options, struct error *error)
{
	bool valid = true;

	for (size_t i = 0; i < options->adapters.count && valid; i++) {
		const char *text = options->adapters.items[i];
		const char *colon = strrchr(text, ':');
		json_t *item = new_item(input, "adapters");
		char *end = NULL;
		double scale = colon ? strtod(colon + 1, &end) : 1;
		bool scaled = colon && end > colon + 1 && !*end && isfinite(scale);

		json_object_set_new(item, "scale", json_real(scaled ? scale : 1));
		valid = put_path(item, "path", text, scaled ? (size_t)(colon - text) : strlen(text),
		                 error);
	}
	for (size_t i = 0; i < options->companions.count && valid; i++) {
		json_t *item = new_item(input, "adapters");

		put_switch(item, "companion", true);
		valid = put_path(item, "path", options->companions.items[i],
		                 strlen(options->companions.items[i]), error);
	}
	return valid;
}

/* The limit leaves room for CRLF; the frontend applies its own to the clean text. */
static bool put_template_file(json_t *input, const char *path, struct error *error)
{
	size_t size;
	char *text = file_read(path, 2 * MAX_CHAT_TEMPLATE, &size, error);
	bool put = text != NULL;

	if (put && strlen(text) != size)
		put = fail(error, "%s has NUL bytes; save it as UTF-8", path);
	else if (put && !chat_template_is_jinja(text))
		put = fail(error, "%s is not a Jinja template", path);
	put = put && put_text(input, "chat_template", text, error);
	free(text);
	return put || fail_within(error, "the chat template, of at most 120 KiB");
}

/* No template has a name with .jinja in it, so a mistyped path is reported as one. */
static bool names_file(const char *text)
{
	struct stat status;

	return (stat(text, &status) == 0 && S_ISREG(status.st_mode)) ||
	       (!chat_template_is_jinja(text) && strcasestr(text, ".jinja"));
}

static bool put_chat_template(json_t *input, const struct model_options *options,
                              struct error *error)
{
	const char *text = options->chat_template;

	if (text && options->chat_template_file)
		return fail(error, "give only one of --chat-template and --chat-template-file");
	if (options->chat_template_file)
		return put_template_file(input, options->chat_template_file, error);
	if (text && names_file(text))
		return put_template_file(input, text, error);
	return put_text(input, "chat_template", text, error);
}

static bool put_projector(json_t *input, const char *text, struct error *error)
{
	if (!text || strcasecmp(text, "none") == 0)
		return put_text(input, "mmproj", text, error);
	return put_path(input, "mmproj", text, strlen(text), error);
}

static bool put_engine_options(json_t *input, const struct model_options *options,
                               struct error *error)
{
	put_count(input, "context", options->context);
	put_count(input, "threads", options->threads);
	put_switch(input, "allow_media_urls", options->allow_media_urls);
	return put_text(input, "gpu_layers", options->gpu_layers, error) &&
	       put_text(input, "cache_type", options->cache_type, error) &&
	       put_text(input, "sampling", options->sampling, error) &&
	       put_chat_template(input, options, error) &&
	       put_projector(input, options->mmproj, error) &&
	       put_list(input, "engine_args", "--engine-arg", &options->engine_args, error);
}

static bool put_variants(json_t *server, const char *key, const struct flag_list *list,
                         bool selective, struct error *error)
{
	bool valid = true;

	for (size_t i = 0; i < list->count && valid; i++) {
		const char *text = list->items[i];
		const char *colon = selective ? strchr(text, ':') : NULL;
		json_t *item = new_item(server, key);

		if (selective && !colon)
			return fail(error,
			            "--%s-on needs a selector and a colon first, as in "
			            "arch=aarch64:...",
			            key);
		char *selector = xformat("%.*s", colon ? (int)(colon - text) : 0, text);
		valid = put_text(item, "selector", selector, error) &&
		        put_text(item, "value", colon ? colon + 1 + strspn(colon + 1, " ") : text,
		                 error);
		free(selector);
	}
	return valid;
}

static bool put_server(json_t *input, const struct model_options *options, struct error *error)
{
	json_t *server = json_object();
	json_t *paths = json_array();
	bool valid = put_variants(server, "exec", &options->execs_on, true, error) &&
	             (!options->exec ||
	              put_text(new_item(server, "exec"), "value", options->exec, error)) &&
	             put_variants(server, "env", &options->environment, false, error) &&
	             put_variants(server, "env", &options->environment_on, true, error) &&
	             put_text(server, "url", options->url, error) &&
	             put_text(server, "url_key", options->url_key, error) &&
	             put_text(server, "ready", options->ready, error) &&
	             put_text(server, "install", options->install, error) &&
	             put_text(server, "stop", options->stop, error) &&
	             put_text(server, "kind", options->engine_kind, error) &&
	             put_text(server, "tenant", options->tenant, error);

	for (size_t i = 0; i < options->paths.count; i++)
		json_array_append_new(paths, json_lossy_text(options->paths.items[i]));
	if (options->paths.count > 0)
		json_object_set(server, "paths", paths);
	put_duration(server, "install_timeout_ms", options->install_timeout);
	put_switch(server, "honours_cache_salt", options->honours_cache_salt);
	put_switch(server, "stateless", options->stateless);
	if (json_object_size(server) > 0)
		json_object_set(input, "server", server);
	json_decref(paths);
	json_decref(server);
	return valid;
}

static bool put_policy(json_t *input, const struct model_options *options, struct error *error)
{
	put_duration(input, "load_timeout_ms", options->load_timeout);
	put_duration(input, "idle_timeout_ms", options->idle_timeout);
	if (options->min_replicas == FLAG_ALL)
		json_object_set_new(input, "min_replicas", json_string("all"));
	else
		put_count(input, "min_replicas", options->min_replicas);
	put_count(input, "max_replicas", options->max_replicas);
	put_count(input, "max_unavailable", options->max_unavailable);
	put_switch(input, "prefill_only", options->prefill_only);
	return put_text(input, "selector", options->selector, error) &&
	       put_text(input, "prefill_selector", options->prefill_selector, error) &&
	       (options->aliases.count == 0 ||
	        put_list(input, "aliases", "--alias", &options->aliases, error));
}

static void print_added(const json_t *model)
{
	const char *outcome = text_of(model, "outcome");

	/* A frontend of 0.1.0 does not say. */
	printf("Model %s was %s", text_of(model, "name"), *outcome ? outcome : "added");
	if (*text_of(model, "revision"))
		printf(": %s, revision %.12s", format_size(count_of(model, "bytes")).text,
		       text_of(model, "revision"));
	else if (*text_of(model, "path"))
		printf(": there is no file %s, so it goes to the engine as a hub id",
		       text_of(model, "path"));
	printf(", load budget %s.\n", text_of(model, "budget"));
}

/* The flags that the command left out and whose values are gone, each with its earlier value. */
static json_t *list_resets(const json_t *input, const json_t *model)
{
	json_t *given = entry_from_definition(&model_entries, input);
	json_t *before = entry_from_definition(&model_entries,
	                                       json_object_get(model, "previous_definition"));
	json_t *after = entry_from_definition(&model_entries, json_object_get(model, "definition"));
	json_t *resets = json_object();

	for (const struct flag *flag = add_flags; flag->name; flag++) {
		json_t *value = json_object_get(before, flag->name);

		if (value && !json_object_get(given, flag->name) &&
		    !json_equal(value, json_object_get(after, flag->name)))
			json_object_set(resets, flag->name, value);
	}
	json_decref(after);
	json_decref(before);
	json_decref(given);
	return resets;
}

static void print_resets(json_t *resets)
{
	const char *flag;
	json_t *value;

	json_object_foreach (resets, flag, value) {
		char *text = entry_show_value(value);

		printf("Reset --%s, which was %s.\n", flag, text);
		free(text);
	}
}

json_t *model_input(const struct invocation *call, struct error *error)
{
	const struct model_options *options = call->options;
	const char *path = call->operand_count > 1 ? call->operands[1] : "";
	json_t *input = named_input(call, error);

	if (!input)
		return NULL;
	put_count(input, "slots", options->slots);
	put_count(input, "memory", options->memory);
	put_count(input, "gpus", options->gpus);
	put_duration(input, "stall_timeout_ms", options->stall_timeout);
	put_switch(input, "replace", options->replace);
	bool valid =
		(*path || options->url || fail(error, "expected NAME PATH, or NAME and --url")) &&
		put_path(input, "path", path, strlen(path), error) &&
		put_files(input, options, error) && put_engine_options(input, options, error) &&
		put_server(input, options, error) && put_policy(input, options, error);
	if (valid)
		return input;
	json_decref(input);
	return NULL;
}

static bool add(struct invocation *call, struct error *error)
{
	json_t *input = model_input(call, error);
	json_t *model =
		input ? admin_ask(call, "models/add", json_incref(input), progress_show, error)
		      : NULL;

	if (!model) {
		json_decref(input);
		return false;
	}
	json_object_set_new(model, "reset", list_resets(input, model));
	if (call->json) {
		cli_print_json(json_incref(model));
	} else {
		print_added(model);
		print_resets(json_object_get(model, "reset"));
	}
	json_decref(model);
	json_decref(input);
	return true;
}

static void print_set(json_t *model)
{
	printf("Changed model %s. Its next load has a budget of %s.\n", text_of(model, "name"),
	       text_of(model, "budget"));
}

static bool set(struct invocation *call, struct error *error)
{
	json_t *input = named_input(call, error);
	bool done =
		input && put_policy(input, call->options, error) &&
		(json_object_size(input) > 1 || fail(error, "give what to change; see --help")) &&
		admin_run(call, "models/set", json_incref(input), print_set, error);

	json_decref(input);
	return done;
}

const struct command command_model_add = {
	.name = "model add",
	.operands = "NAME PATH",
	.min_operands = 1,
	.max_operands = 2,
	.summary = "Register or update a model, from a path, hf://, s3:// or https://",
	.example = "kvyard model add smol ./SmolLM2-135M-Instruct.gguf\n"
		   "kvyard model add qwen hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF:Q4_K_M\n"
		   "kvyard model add big /models/big.gguf --selector gpu=h100 --min-replicas 1\n"
		   "kvyard model add own /models/own.gguf --exec 'llama-server -m {path} --port "
		   "{port}'",
	.roles = ROLE_ADMIN,
	.flags = add_flags,
	.options_size = sizeof(unset),
	.initial_options = &unset,
	.run = add,
};

const struct command command_model_set = {
	.name = "model set",
	ADMIN_WITH_NAME,
	.summary = "Change a model's load deadline, nodes, aliases or number of replicas",
	.example = "kvyard model set smol --load-timeout 45m --min-replicas 2",
	.flags = set_flags,
	.options_size = sizeof(unset),
	.initial_options = &unset,
	.run = set,
};

#include "frontend/admin/definition.h"
#include "base/clock.h"
#include "base/message.h"
#include "base/text.h"
#include "base/words.h"
#include "frontend/admin/engine_options.h"
#include "frontend/admin/input.h"
#include "frontend/api/connector.h"
#include "frontend/control/hashing.h"
#include "frontend/state/roles.h"
#include "llama/memory_plan.h"
#include "model/room.h"
#include "model/vllm_claim.h"

#include <math.h>

#define MAX_ALIASES 32
#define MAX_SCALE 1000
#define MAX_MS ((uint64_t)(INT64_MAX / MILLISECOND))
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* Every part comes from malloc, as those of an unpacked message do. */
static bool copy_text(const json_t *input, const char *field, const char *fallback, char **text,
                      struct error *error)
{
	if (!input_text(input, field, &fallback, error))
		return false;
	if (*fallback)
		*text = xstrdup(fallback);
	return true;
}

static bool read_command(const json_t *input, const char *field, char ***items, size_t *count,
                         struct error *error)
{
	struct words words = {0};
	const char *text = NULL;
	bool valid = input_text(input, field, &text, error) &&
	             (!text || words_add_command(&words, text, error) ||
	              fail_within(error, "'%s'", field));

	*items = words.items;
	*count = words.count;
	return valid;
}

static bool read_selector(const json_t *input, const char *field, char ***items, size_t *count,
                          struct error *error)
{
	struct words words = {0};
	const char *text = NULL;
	bool valid =
		input_text(input, field, &text, error) && words_add_labels(&words, text, error);

	if (text) {
		words_finish(&(struct words){*items, *count});
		*items = words.items;
		*count = words.count;
	}
	return valid;
}

static bool read_adapters(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	json_t *list, *item;
	size_t i;

	if (!input_list(input, "adapters", MAX_ADAPTERS, &list, error))
		return false;
	spec->adapters = xcalloc(json_array_size(list), sizeof(*spec->adapters));
	json_array_foreach (list, i, item) {
		Kvy__Adapter *adapter = spec->adapters[spec->n_adapters++] =
			xmalloc(sizeof(*adapter));
		const json_t *scale = json_object_get(item, "scale");

		kvy__adapter__init(adapter);
		if (!copy_text(item, "path", "", &adapter->path, error))
			return false;
		if (!*adapter->path || (scale && (!json_is_number(scale) ||
		                                  fabs(json_number_value(scale)) > MAX_SCALE)))
			return fail(
				error,
				"an adapter needs a 'path', and its 'scale' must be within %d of 0",
				MAX_SCALE);
		adapter->scale = scale ? (float)json_number_value(scale) : 1;
		adapter->companion = json_is_true(json_object_get(item, "companion"));
	}
	return true;
}

static bool read_assignment(const json_t *item, Kvy__Variant *variant, struct error *error)
{
	const char *text = "";

	if (!input_text(item, "value", &text, error))
		return false;
	size_t length = strspn(text, NAME_CHARACTERS);
	if (length == 0 || text[length] != '=')
		return fail(
			error,
			"an environment variable must be given as NAME=VALUE, and '%.*s' is not",
			(int)strcspn(text, "="), text);
	variant->words = xmalloc(sizeof(*variant->words));
	variant->words[variant->n_words++] = xstrdup(text);
	return true;
}

static bool read_exec(const json_t *item, Kvy__Variant *variant, struct error *error)
{
	const char *text = "";
	struct words words = {0};
	bool valid =
		input_text(item, "value", &text, error) && words_add_command(&words, text, error);
	char *whole = words_join(words.items, words.count, " ");

	variant->words = words.items;
	variant->n_words = words.count;
	variant->runs_vllm = connector_suits(whole);
	if (valid && !strstr(whole, "{port}"))
		valid = fail(error, "the command has no {port}, so it cannot know where to listen");
	free(whole);
	return valid || fail_within(error, "--exec");
}

/* A list of {"selector", "value"}. */
static bool read_variants(const json_t *input, const char *field,
                          bool (*read)(const json_t *, Kvy__Variant *, struct error *),
                          Kvy__Variant ***variants, size_t *count, struct error *error)
{
	json_t *list, *item;
	size_t i;

	if (!input_list(input, field, 128, &list, error))
		return false;
	*variants = xcalloc(json_array_size(list), sizeof(**variants));
	json_array_foreach (list, i, item) {
		Kvy__Variant *variant = (*variants)[(*count)++] = xmalloc(sizeof(*variant));

		kvy__variant__init(variant);
		if (!read_selector(item, "selector", &variant->selector, &variant->n_selector,
		                   error) ||
		    !read(item, variant, error))
			return false;
	}
	return true;
}

static bool is_plain_path(const char *path, const char *also)
{
	for (const char *at = path; *at; at++)
		if (!strchr(NAME_CHARACTERS "/-.~", *at) && !strchr(also, *at))
			return false;
	return path[0] == '/' && !strstr(path, "..");
}

static bool read_paths(const json_t *input, Kvy__Server *server, struct error *error)
{
	json_t *list, *item;
	size_t i;

	if (!input_list(input, "paths", 64, &list, error))
		return false;
	server->paths = xcalloc(json_array_size(list), sizeof(*server->paths));
	json_array_foreach (list, i, item) {
		const char *path = json_is_string(item) ? json_string_value(item) : "";

		if (!is_plain_path(path, "") || strncmp(path, "/admin/", strlen("/admin/")) == 0)
			return fail(error, "'%.200s' is not a path like /v1/videos, outside /admin",
			            path);
		server->paths[server->n_paths++] = xstrdup(path);
	}
	return is_plain_path(server->ready_path, "?=&%:") ||
	       fail(error, "--ready: '%.200s' is not a path like /health", server->ready_path);
}

static bool clean_url(Kvy__Server *server, struct error *error)
{
	char *url = server->url;
	size_t length = url_base_length(url);

	if (strncasecmp(url, "http://", strlen("http://")) != 0 &&
	    strncasecmp(url, "https://", strlen("https://")) != 0)
		return fail(error, "--url: '%.200s' does not start with http:// or https://", url);
	if (strpbrk(url, " \t\r\n?#") || strpbrk(server->url_key, "\r\n"))
		return fail(error,
		            "--url and --url-key cannot hold spaces, line breaks or a query");
	url[length] = '\0';
	return true;
}

static bool read_sharing(const json_t *input, Kvy__Server *server, struct error *error)
{
	bool salted = json_is_true(json_object_get(input, "honours_cache_salt"));
	bool stateless = json_is_true(json_object_get(input, "stateless"));
	int choices = salted + stateless + (json_object_get(input, "tenant") != NULL);

	if (choices == 0)
		salted = connector_separates_tenants(server);
	if (choices > 1)
		return fail(error,
		            "give only one of --tenant, --honours-cache-salt and --stateless");
	if (salted || stateless)
		server->sharing =
			salted ? KVY__SERVER__SHARING__SALTED : KVY__SERVER__SHARING__STATELESS;
	return true;
}

/* Unless the admin declares the kind, each command's own words decide. */
static bool read_kind(const json_t *input, Kvy__Server *server, struct error *error)
{
	const char *given = NULL;

	if (!input_text(input, "kind", &given, error))
		return false;
	if (!given)
		return true;
	char *kind = text_lower(text_trimmed_copy(given));
	if (strcmp(kind, "vllm") == 0)
		server->kind = KVY__SERVER__KIND__VLLM;
	else if (strcmp(kind, "generic") == 0)
		server->kind = KVY__SERVER__KIND__GENERIC;
	free(kind);
	if (server->kind == KVY__SERVER__KIND__UNDECLARED)
		return fail(error, "--engine-kind is vllm or generic, not '%.40s'", given);
	for (size_t i = 0; i < server->n_commands; i++)
		server->commands[i]->runs_vllm = server->kind == KVY__SERVER__KIND__VLLM;
	return server->n_commands > 0 || fail(error, "--engine-kind applies only to --exec");
}

const char *definition_default_ready_path(const Kvy__Server *server)
{
	return *server->url ? "/v1/models" : "/health";
}

static bool read_server(const json_t *input, Kvy__Server *server, struct error *error)
{
	kvy__server__init(server);
	if (!read_variants(input, "exec", read_exec, &server->commands, &server->n_commands,
	                   error) ||
	    !read_variants(input, "env", read_assignment, &server->environment,
	                   &server->n_environment, error) ||
	    !copy_text(input, "url", "", &server->url, error) ||
	    !copy_text(input, "url_key", "", &server->url_key, error) ||
	    !copy_text(input, "ready", definition_default_ready_path(server), &server->ready_path,
	               error) ||
	    !read_command(input, "install", &server->install, &server->n_install, error) ||
	    !input_count(input, "install_timeout_ms", MAX_MS, &server->install_timeout_ms, error) ||
	    !read_command(input, "stop", &server->stop, &server->n_stop, error) ||
	    !read_paths(input, server, error) || !read_kind(input, server, error) ||
	    !read_sharing(input, server, error))
		return false;
	if (!server->install_timeout_ms)
		server->install_timeout_ms = DEFAULT_INSTALL_MS;
	if (*server->url &&
	    server->n_commands + server->n_environment + server->n_install + server->n_stop > 0)
		return fail(error, "--url names a server that someone else runs, so --exec, --env, "
		                   "--install and --stop do not apply");
	if (*server->url)
		return clean_url(server, error);
	return (server->n_commands > 0 &&
	        server->commands[server->n_commands - 1]->n_selector == 0) ||
	       fail(error, "--exec or --url is needed with these options; --exec is also what runs "
	                   "where no --exec-on applies");
}

Kvy__ModelSpec *definition_read_spec(const json_t *input, struct error *error)
{
	const json_t *server = json_object_get(input, "server");
	Kvy__ModelSpec *spec = xmalloc(sizeof(*spec));

	kvy__model_spec__init(spec);
	spec->stall_ms = DEFAULT_STALL_MS;
	if ((!server ||
	     read_server(server, spec->server = xmalloc(sizeof(*spec->server)), error)) &&
	    copy_text(input, "path", "", &spec->path, error) && read_adapters(input, spec, error) &&
	    input_u32(input, "slots", ENGINE_MAX_SLOTS, &spec->slots, error) &&
	    input_u32(input, "gpus", MAX_GPUS, &spec->gpus, error) &&
	    input_count(input, "memory", 1048576 * GIB, &spec->memory, error) &&
	    input_count(input, "stall_timeout_ms", MAX_MS, &spec->stall_ms, error) &&
	    engine_options_read(input, spec, error)) {
		spec->vllm_gpus = !json_object_get(input, "gpus") && spec_runs_vllm(spec);
		spec->memory_source = spec->memory ? KVY__MODEL_SPEC__MEMORY_SOURCE__ADMIN
		                                   : KVY__MODEL_SPEC__MEMORY_SOURCE__FILES;
		return spec;
	}
	message_free(spec);
	return NULL;
}

/* An empty name stands for none, so that a command line can clear the list. */
static bool read_aliases(const json_t *input, Kvy__Policy *policy, struct error *error)
{
	struct words aliases = {0};
	json_t *list, *item;
	size_t i;
	bool valid = input_list(input, "aliases", MAX_ALIASES, &list, error);

	if (!valid || !list)
		return valid;
	json_array_foreach (list, i, item) {
		char *alias =
			text_trimmed_copy(json_is_string(item) ? json_string_value(item) : "");
		bool is_new = *alias != '\0';

		valid &= json_is_string(item) && (!*alias || input_is_name(alias));
		for (size_t j = 0; j < aliases.count; j++)
			is_new &= strcasecmp(aliases.items[j], alias) != 0;
		if (is_new)
			words_add(&aliases, alias);
		else
			free(alias);
	}
	words_finish(&(struct words){policy->aliases, policy->n_aliases});
	policy->aliases = aliases.items;
	policy->n_aliases = aliases.count;
	return valid || fail(error, "an alias must have 1 to %d bytes and no control characters",
	                     MAX_NAME_BYTES);
}

static bool read_min_replicas(const json_t *input, Kvy__Policy *policy, struct error *error)
{
	const json_t *given = json_object_get(input, "min_replicas");

	if (!given)
		return true;
	char *word = text_trimmed_copy(json_is_string(given) ? json_string_value(given) : "");
	policy->min_replicas_all = strcasecmp(word, "all") == 0;
	free(word);
	policy->min_replicas = MAX_NODES;
	return policy->min_replicas_all ||
	       input_u32(input, "min_replicas", MAX_NODES, &policy->min_replicas, NULL) ||
	       fail(error, "'min_replicas' must be a whole number from 0 to %d, or all", MAX_NODES);
}

static bool check_replica_counts(const Kvy__Policy *policy, struct error *error)
{
	if (policy->max_replicas && policy_wants_all(policy))
		return fail(error,
		            "--min-replicas all cannot keep to a --max-replicas of %u; "
		            "give --max-replicas 0",
		            policy->max_replicas);
	return !policy->max_replicas || policy->min_replicas <= policy->max_replicas ||
	       fail(error, "--min-replicas (%u) is above --max-replicas (%u)", policy->min_replicas,
	            policy->max_replicas);
}

/* A switch cannot be given as false, so each new selector starts without it. */
static bool read_prefill(const json_t *input, Kvy__Policy *policy, struct error *error)
{
	const json_t *only = json_object_get(input, "prefill_only");

	if (only && !json_is_boolean(only))
		return fail(error, "'prefill_only' must be true or false");
	if (only || json_object_get(input, "prefill_selector"))
		policy->prefill_only = json_is_true(only);
	return read_selector(input, "prefill_selector", &policy->prefill_selector,
	                     &policy->n_prefill_selector, error) ||
	       fail_within(error, "--prefill-selector");
}

static bool check_roles(const Kvy__Policy *policy, struct error *error)
{
	bool leaves_a_node = !policy->prefill_only;

	for (size_t i = 0; i < policy->n_prefill_selector; i++)
		leaves_a_node |= !words_contain(policy->selector, policy->n_selector,
		                                policy->prefill_selector[i]);
	if (policy->prefill_only && !policy->n_prefill_selector)
		return fail(error, "--prefill-only needs a --prefill-selector");
	return leaves_a_node ||
	       fail(error, "--prefill-only would leave no node to answer requests, since every "
	                   "node of the selector has the prefill selector's labels");
}

Kvy__Policy *definition_read_policy(const json_t *input, const Kvy__Policy *old,
                                    struct error *error)
{
	static const Kvy__Policy none = KVY__POLICY__INIT;
	bool resets = json_is_true(json_object_get(input, "reset"));
	Kvy__Policy *policy = message_clone(old && !resets ? old : &none);

	policy->max_unavailable_set |= json_is_integer(json_object_get(input, "max_unavailable"));
	if (input_count(input, "load_timeout_ms", MAX_MS, &policy->load_timeout_ms, error) &&
	    input_count(input, "idle_timeout_ms", MAX_MS, &policy->idle_ms, error) &&
	    read_min_replicas(input, policy, error) &&
	    input_u32(input, "max_replicas", MAX_NODES, &policy->max_replicas, error) &&
	    input_u32(input, "max_unavailable", MAX_NODES, &policy->max_unavailable, error) &&
	    read_aliases(input, policy, error) &&
	    read_selector(input, "selector", &policy->selector, &policy->n_selector, error) &&
	    read_prefill(input, policy, error) && check_replica_counts(policy, error) &&
	    check_roles(policy, error))
		return policy;
	message_free(policy);
	return NULL;
}

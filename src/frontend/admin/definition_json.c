/* The way back from definition_read_spec() and definition_read_policy(). */
#include "base/text.h"
#include "base/words.h"
#include "frontend/admin/definition.h"
#include "frontend/admin/model_report.h"
#include "frontend/api/connector.h"
#include "frontend/state/roles.h"
#include "http/json.h"
#include "model/vllm_claim.h"

#include <string.h>

#define UNQUOTED "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-./:=,@%+{}"

/* Each of these leaves out what is zero, false or empty. */
static void set_count(json_t *object, const char *field, uint64_t value)
{
	if (value)
		json_object_set_new(object, field, json_integer((json_int_t)value));
}

static void set_switch(json_t *object, const char *field, bool value)
{
	if (value)
		json_object_set_new(object, field, json_true());
}

static void set_text(json_t *object, const char *field, const char *text)
{
	if (*text)
		json_object_set_new(object, field, json_lossy_text(text));
}

static void set_list(json_t *object, const char *field, json_t *list)
{
	if (json_array_size(list) > 0)
		json_object_set(object, field, list);
	json_decref(list);
}

static void set_joined(json_t *object, const char *field, char *const *words, size_t count,
                       const char *separator)
{
	char *text = words_join(words, count, separator);

	set_text(object, field, text);
	free(text);
}

static char *quote_word(const char *word)
{
	if (*word && !word[strspn(word, UNQUOTED)])
		return xstrdup(word);
	char *quoted = xmalloc(4 * strlen(word) + 3), *end = stpcpy(quoted, "'");

	for (; *word; word++)
		end = stpcpy(end, *word == '\'' ? "'\\''" : (char[]){*word, '\0'});
	stpcpy(end, "'");
	return quoted;
}

/* As a text from which words_add_command() gets the same words. */
static void set_command(json_t *object, const char *field, char *const *words, size_t count)
{
	struct words quoted = {0};

	for (size_t i = 0; i < count; i++)
		words_add(&quoted, quote_word(words[i]));
	set_joined(object, field, quoted.items, quoted.count, " ");
	words_finish(&quoted);
}

static json_t *variants_json(Kvy__Variant *const *variants, size_t count, bool are_commands)
{
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++) {
		const Kvy__Variant *variant = variants[i];
		json_t *item = json_object();

		set_joined(item, "selector", variant->selector, variant->n_selector, ",");
		if (are_commands)
			set_command(item, "value", variant->words, variant->n_words);
		else
			set_joined(item, "value", variant->words, variant->n_words, "");
		json_array_append_new(list, item);
	}
	return list;
}

static json_t *server_json(const struct cluster *cluster, const Kvy__Server *server)
{
	const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, server->tenant_id);
	json_t *json = json_object();

	set_list(json, "exec", variants_json(server->commands, server->n_commands, true));
	set_list(json, "env", variants_json(server->environment, server->n_environment, false));
	if (server->kind != KVY__SERVER__KIND__UNDECLARED)
		set_text(json, "kind",
		         server->kind == KVY__SERVER__KIND__VLLM ? "vllm" : "generic");
	set_text(json, "url", server->url);
	set_text(json, "url_key", server->url_key);
	if (strcmp(server->ready_path, definition_default_ready_path(server)) != 0)
		set_text(json, "ready", server->ready_path);
	set_command(json, "install", server->install, server->n_install);
	if (server->install_timeout_ms != DEFAULT_INSTALL_MS)
		set_count(json, "install_timeout_ms", server->install_timeout_ms);
	set_command(json, "stop", server->stop, server->n_stop);
	set_list(json, "paths", words_json(server->paths, server->n_paths));
	if (server->sharing == KVY__SERVER__SHARING__ONE_TENANT)
		set_text(json, "tenant", tenant ? tenant->name : "<removed>");
	/* Where that follows from the command, it must not outlast a change to another. */
	set_switch(json, "honours_cache_salt",
	           server->sharing == KVY__SERVER__SHARING__SALTED &&
	                   !connector_separates_tenants(server));
	set_switch(json, "stateless", server->sharing == KVY__SERVER__SHARING__STATELESS);
	return json;
}

/* A projector or a companion that came with the model's files was not set by anybody. */
static void set_files(json_t *json, const Kvy__ModelSpec *spec)
{
	json_t *adapters = json_array();

	set_text(json, "path", spec->path);
	set_text(json, "mmproj", spec->no_projector ? "none" : "");
	for (size_t i = 0; i < spec->n_adapters; i++) {
		const Kvy__Adapter *adapter = spec->adapters[i];
		bool is_downloaded = *adapter->path != '/';

		if (adapter->projector && !adapter->found)
			set_text(json, "mmproj",
			         is_downloaded ? basename(adapter->path) : adapter->path);
		else if (!adapter->projector && !is_downloaded)
			json_array_append_new(adapters, json_pack("{s:o,s:f,s:b}", "path",
			                                          json_lossy_text(adapter->path),
			                                          "scale", (double)adapter->scale,
			                                          "companion", adapter->companion));
	}
	set_list(json, "adapters", adapters);
}

/* An older record does not say, and then has the size of its files unless the admin gave another.
 */
static bool is_memory_set(const Kvy__ModelSpec *spec)
{
	if (spec->memory_source != KVY__MODEL_SPEC__MEMORY_SOURCE__UNRECORDED)
		return spec->memory_source == KVY__MODEL_SPEC__MEMORY_SOURCE__ADMIN;
	return spec->own_context ? spec->memory_declared : spec->memory != spec->bytes;
}

static void set_spec(json_t *json, const Kvy__ModelSpec *spec)
{
	set_files(json, spec);
	set_count(json, "context", spec->context);
	set_count(json, "threads", spec->threads);
	set_text(json, "gpu_layers", spec->gpu_layers);
	set_text(json, "chat_template", spec->chat_template);
	set_list(json, "engine_args", words_json(spec->engine_args, spec->n_engine_args));
	set_text(json, "cache_type", spec->cache_type);
	set_text(json, "sampling", spec->sampling);
	set_switch(json, "allow_media_urls", spec->allow_media_urls);
	set_count(json, "slots", spec->slots);
	set_count(json, "memory", is_memory_set(spec) ? spec->memory : 0);
	if (spec->gpus || (spec_runs_vllm(spec) && !spec->vllm_gpus))
		json_object_set_new(json, "gpus", json_integer(spec->gpus));
	if (spec->stall_ms != DEFAULT_STALL_MS)
		json_object_set_new(json, "stall_timeout_ms",
		                    json_integer((json_int_t)spec->stall_ms));
}

static void set_policy(json_t *json, const Kvy__Policy *policy)
{
	set_count(json, "load_timeout_ms", policy->load_timeout_ms);
	set_count(json, "idle_timeout_ms", policy->idle_ms);
	if (policy_wants_all(policy))
		set_text(json, "min_replicas", "all");
	else
		set_count(json, "min_replicas", policy->min_replicas);
	set_count(json, "max_replicas", policy->max_replicas);
	if (policy->max_unavailable_set)
		json_object_set_new(json, "max_unavailable", json_integer(policy->max_unavailable));
	set_joined(json, "selector", policy->selector, policy->n_selector, ",");
	set_joined(json, "prefill_selector", policy->prefill_selector, policy->n_prefill_selector,
	           ",");
	set_switch(json, "prefill_only", policy->prefill_only);
	set_list(json, "aliases", words_json(policy->aliases, policy->n_aliases));
}

json_t *definition_json(const struct cluster *cluster, const Kvy__Model *model)
{
	if (!model)
		return NULL;
	json_t *json = json_pack("{s:o}", "name", json_lossy_text(model->spec->name));

	set_spec(json, model->spec);
	if (model->spec->server)
		json_object_set_new(json, "server", server_json(cluster, model->spec->server));
	set_policy(json, model->policy);
	return json;
}

#include "frontend/admin/engine_options.h"
#include "base/text.h"
#include "frontend/admin/chat_template.h"
#include "frontend/admin/input.h"
#include "frontend/admin/model_report.h"
#include "frontend/admin/sampling.h"
#include "frontend/control/hashing.h"
#include "http/json.h"
#include "llama/memory_plan.h"
#include "llama/server_args.h"
#include "model/room.h"

#include <string.h>

#define MAX_THREADS 512

/* Takes over text. An empty field of a message keeps protobuf's own empty string. */
static void set_text(char **field, char *text)
{
	if (*text)
		*field = text;
	else
		free(text);
}

static bool read_gpu_layers(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	const char *layers = "";

	if (!input_text(input, "gpu_layers", &layers, error))
		return false;
	set_text(&spec->gpu_layers, xstrdup(layers));
	return strcmp(layers, "all") == 0 ||
	       (strlen(layers) <= 4 && !layers[strspn(layers, "0123456789")]) ||
	       fail(error, "the number of GPU layers must be 'all' or from 0 to 9999, not '%.40s'",
	            layers);
}

static bool read_chat_template(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	const json_t *given = json_object_get(input, "chat_template");

	if (!json_is_string(given))
		return !given || fail(error, "'chat_template' must be a string");
	char *text =
		chat_template_clean(json_string_value(given), json_string_length(given), error);
	if (!text)
		return false;
	set_text(&spec->chat_template, text);
	return true;
}

static bool read_engine_args(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	struct words checked = {0};
	json_t *list, *item;
	size_t i;

	if (!input_list(input, "engine_args", SERVER_ARGS_MAX, &list, error))
		return false;
	spec->engine_args = xcalloc(json_array_size(list), sizeof(*spec->engine_args));
	json_array_foreach (list, i, item) {
		if (!json_is_string(item) ||
		    strlen(json_string_value(item)) != json_string_length(item))
			return fail(error, "each of 'engine_args' must be a string");
		spec->engine_args[spec->n_engine_args++] = xstrdup(json_string_value(item));
	}
	bool valid = server_args_read(&checked, (const char *const *)spec->engine_args,
	                              spec->n_engine_args, error);
	words_finish(&checked);
	return valid;
}

static bool read_cache_type(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	const char *type = "";

	if (!input_text(input, "cache_type", &type, error))
		return false;
	set_text(&spec->cache_type, text_lower(text_trimmed_copy(type)));
	return !*spec->cache_type || cache_type_check(spec->cache_type, error);
}

Kvy__Adapter *engine_options_add_projector(Kvy__ModelSpec *spec, char *path)
{
	Kvy__Adapter *adapter = xmalloc(sizeof(*adapter));

	kvy__adapter__init(adapter);
	adapter->path = path;
	adapter->scale = 1;
	adapter->companion = adapter->projector = true;
	spec->adapters =
		xreallocarray(spec->adapters, spec->n_adapters + 1, sizeof(*spec->adapters));
	spec->adapters[spec->n_adapters++] = adapter;
	return adapter;
}

static bool read_projector(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	const char *path = "";

	if (!input_text(input, "mmproj", &path, error))
		return false;
	spec->no_projector = strcasecmp(path, "none") == 0;
	if (!*path || spec->no_projector)
		return true;
	if (spec->n_adapters == MAX_ADAPTERS)
		return fail(error, "a model can have %d adapters, companions and projectors in all",
		            MAX_ADAPTERS);
	engine_options_add_projector(spec, xstrdup(path));
	return true;
}

static bool read_sampling(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	json_t *given = json_object_get(input, "sampling");
	char *text = given ? sampling_read(given, error) : xstrdup("");

	if (!text)
		return fail_within(error, "--sampling");
	set_text(&spec->sampling, text);
	return true;
}

static bool read_media_urls(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	const json_t *given = json_object_get(input, "allow_media_urls");

	spec->allow_media_urls = json_is_true(given);
	return !given || json_is_boolean(given) ||
	       fail(error, "'allow_media_urls' must be true or false");
}

static bool check_none_is_set(const Kvy__ModelSpec *spec, struct error *error)
{
	const char *option = spec->no_projector ? "--mmproj" : spec_llama_server_option(spec);

	if (option)
		return fail(error, "%s is for the built-in engine; put it in the command", option);
	return !(*spec->gpu_layers || *spec->chat_template || spec->context || spec->threads) ||
	       fail(error, "--context, --threads, --gpu-layers and --chat-template are for the "
	                   "built-in engine; put them in the command");
}

bool engine_options_read(const json_t *input, Kvy__ModelSpec *spec, struct error *error)
{
	if (!input_u32(input, "context", ENGINE_MAX_CONTEXT, &spec->context, error) ||
	    !input_u32(input, "threads", MAX_THREADS, &spec->threads, error) ||
	    !read_gpu_layers(input, spec, error) || !read_chat_template(input, spec, error) ||
	    !read_engine_args(input, spec, error) || !read_cache_type(input, spec, error) ||
	    !read_projector(input, spec, error) || !read_sampling(input, spec, error) ||
	    !read_media_urls(input, spec, error))
		return false;
	if (spec->server)
		return check_none_is_set(spec, error);
	spec->own_context = true;
	spec->memory_declared = spec->memory > 0;
	spec->memory_wanted = spec->memory;
	return true;
}

static json_t *text_or_nothing(const char *text)
{
	return *text ? json_lossy_text(text) : NULL;
}

json_t *engine_options_json(const Kvy__ModelSpec *spec)
{
	const Kvy__Adapter *projector = spec_projector(spec);
	const char *mmproj = projector ? projector->path : spec->no_projector ? "none" : "";
	json_t *defaults = json_loads(spec->sampling, 0, NULL);

	return json_pack(
		"{s:o*,s:o*,s:o*,s:o*,s:o*,s:o*}", "engine_args",
		spec->n_engine_args ? words_json(spec->engine_args, spec->n_engine_args) : NULL,
		"cache_type", text_or_nothing(spec->cache_type), "mmproj", text_or_nothing(mmproj),
		"sampling", defaults ? defaults : text_or_nothing(spec->sampling),
		"allow_media_urls", spec->allow_media_urls ? json_true() : NULL, "chat_template",
		text_or_nothing(spec->chat_template));
}

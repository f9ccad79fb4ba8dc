#include "frontend/admin/inspection.h"
#include "checkpoint/listing.h"
#include "frontend/admin/engine_options.h"
#include "frontend/control/hashing.h"
#include "llama/memory_plan.h"
#include "model/room.h"

#define MAX_CONFIG_BYTES (4 * MIB)
#define CONTEXT_KEY "max_position_embeddings"

/* The scan holds every shard and link to the roots, and names the first shard. */
static struct gguf_model *open_model(const char *path, const char *roots, struct error *error)
{
	struct checkpoint_listing listing;
	bool scanned = listing_scan(&listing, &(struct checkpoint_paths){&path, 1, roots}, error);
	struct gguf_model *model = scanned ? gguf_model_open(listing.origins[0], error) : NULL;

	listing_finish(&listing);
	return model;
}

/* 0 for a file that could not be staged. */
static uint64_t size_of(const char *path, const char *roots)
{
	struct error ignored;
	uint64_t bytes = 0;

	checkpoint_measure(&(struct checkpoint_paths){&path, 1, roots}, &bytes, &ignored);
	return bytes;
}

static void find_projector(Kvy__ModelSpec *spec, const struct gguf_model *model, const char *roots)
{
	if (spec->no_projector || spec_projector(spec) || spec->n_adapters == MAX_ADAPTERS)
		return;
	char *path = gguf_find_projector(model);
	if (path && size_of(path, roots))
		engine_options_add_projector(spec, path)->found = true;
	else
		free(path);
}

static void plan_memory(Kvy__ModelSpec *spec, const struct gguf_model *model, const char *roots)
{
	struct memory_request request = {
		.slots = spec->slots ? spec->slots : ENGINE_DEFAULT_SLOTS,
		.context = spec->context,
		.own_context = spec->own_context,
		.cache_type = spec->cache_type,
	};

	for (size_t i = 0; i < spec->n_adapters; i++)
		if (!spec->adapters[i]->companion || spec->adapters[i]->projector)
			request.extra_bytes += size_of(spec->adapters[i]->path, roots);
	spec->memory = memory_plan(model, &request, 0).bytes;
	spec->memory_wanted = memory_plan(model, &request, UINT64_MAX).bytes;
}

/* Only a file within the roots is opened. */
static bool check_adapter(const Kvy__Adapter *adapter, const char *roots, struct error *error)
{
	const char *path = adapter->path;
	uint64_t bytes;

	if (adapter->companion && !adapter->projector)
		return true;
	if (!checkpoint_measure(&(struct checkpoint_paths){&path, 1, roots}, &bytes, error))
		return false;
	return adapter->projector ? gguf_check_projector(path, error)
	                          : gguf_check_adapter(path, error);
}

static bool check_options(const Kvy__ModelSpec *spec, const struct gguf_model *model,
                          const char *roots, struct error *error)
{
	for (size_t i = 0; i < spec->n_adapters; i++)
		if (!check_adapter(spec->adapters[i], roots, error))
			return false;
	return gguf_check_context(model, spec->context, error);
}

/* From a directory in Hugging Face's layout; 0 when it does not say. */
static uint32_t read_configured_context(const char *directory, const char *roots)
{
	char *path = xformat("%s/config.json", directory);
	uint64_t bytes = size_of(path, roots);
	json_t *config = bytes && bytes <= MAX_CONFIG_BYTES ? json_load_file(path, 0, NULL) : NULL;
	/* A multimodal model keeps its language model's settings apart. */
	const json_t *nested = json_object_get(json_object_get(config, "text_config"), CONTEXT_KEY);
	json_int_t context =
		json_integer_value(nested ? nested : json_object_get(config, CONTEXT_KEY));

	json_decref(config);
	free(path);
	return context > 0 && context <= UINT32_MAX ? (uint32_t)context : 0;
}

bool inspection_complete_spec(Kvy__ModelSpec *spec, const char *roots, bool needs_gguf,
                              struct error *error)
{
	struct gguf_model *model = open_model(spec->path, roots, error);
	bool valid = true;

	if (spec->server) {
		spec->trained_context =
			model ? model->trained_context : read_configured_context(spec->path, roots);
	} else if (model) {
		valid = check_options(spec, model, roots, error) || !needs_gguf;
		spec->trained_context = model->trained_context;
		spec->pools = model->task != GGUF_GENERATE;
		find_projector(spec, model, roots);
		if (!spec->memory_declared)
			plan_memory(spec, model, roots);
	} else {
		valid = !needs_gguf;
	}
	gguf_model_close(model);
	return valid;
}

#include "frontend/admin/inspection.h"
#include "checkpoint/listing.h"
#include "frontend/admin/engine_options.h"
#include "frontend/control/sources.h"
#include "llama/memory_plan.h"
#include "model/room.h"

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

bool inspection_complete_spec(Kvy__ModelSpec *spec, const char *roots, bool needs_gguf,
                              struct error *error)
{
	if (spec->server)
		return true;
	struct gguf_model *model = open_model(spec->path, roots, error);

	if (!model)
		return !needs_gguf;
	spec->trained_context = model->trained_context;
	find_projector(spec, model, roots);
	if (!spec->memory_declared)
		plan_memory(spec, model, roots);
	gguf_model_close(model);
	return true;
}

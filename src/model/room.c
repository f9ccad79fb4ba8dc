#include "model/room.h"
#include "base/units.h"
#include "base/words.h"
#include "model/role.h"

#include <string.h>
#include <sys/param.h>

static size_t gpu_count(const struct room *room)
{
	return room->resources->n_gpu_memory < MAX_GPUS ? room->resources->n_gpu_memory : MAX_GPUS;
}

static bool is_free(const struct room *room, size_t gpu)
{
	return !(room->reserved >> gpu & 1);
}

void room_take(struct room *room, const Kvy__Replica *replica)
{
	room->reserved |= replica->devices;
	if (!room->resources->integrated)
		room->in_use |= replica->shared_devices;
	if (!replica->devices || room->resources->integrated)
		room->shared_bytes += replica->memory;
	if (replica->shared_devices && !room->resources->integrated)
		room->gpu_bytes += replica->memory;
}

static uint64_t shared_capacity(const struct room *room)
{
	uint64_t bytes = room->resources->memory;

	for (size_t gpu = 0; gpu < gpu_count(room) && !room->resources->integrated; gpu++)
		bytes += is_free(room, gpu) ? room->resources->gpu_memory[gpu] : 0;
	return bytes;
}

static uint64_t left_of(uint64_t capacity, uint64_t taken)
{
	return capacity - MIN(capacity, taken);
}

uint64_t room_free_bytes(const struct room *room)
{
	return left_of(shared_capacity(room), room->shared_bytes);
}

uint64_t room_shared_devices(const struct room *room, const Kvy__ModelSpec *spec)
{
	uint64_t devices = 0;

	if (spec->gpus || (spec->server && *spec->server->url) ||
	    strcmp(spec->gpu_layers, "0") == 0)
		return 0;
	for (size_t gpu = 0; gpu < gpu_count(room); gpu++)
		devices |= (uint64_t)(is_free(room, gpu) || room->resources->integrated) << gpu;
	return devices;
}

/* Each GPU must hold its share by itself: free memory on other cards does not help. */
static bool reserve(struct room *room, const Kvy__ModelSpec *spec, struct error *error)
{
	const uint64_t *sizes = room->resources->gpu_memory;
	uint64_t share = spec->memory / spec->gpus;

	for (uint32_t found = 0; found < spec->gpus; found++) {
		size_t best = MAX_GPUS;

		for (size_t gpu = 0; gpu < gpu_count(room); gpu++)
			if (is_free(room, gpu) && !(room->in_use >> gpu & 1) &&
			    sizes[gpu] >= share && (best == MAX_GPUS || sizes[gpu] < sizes[best]))
				best = gpu;
		if (best == MAX_GPUS)
			return fail(
				error,
				"has %u of %zu GPUs free with %s or more, and the model needs %u",
				found, gpu_count(room), format_size(share).text, spec->gpus);
		room->reserved |= (uint64_t)1 << best;
	}
	return room->shared_bytes <= shared_capacity(room) ||
	       fail(error, "has its GPUs in use by models without --gpus");
}

bool room_fits(const struct room *room, const Kvy__ModelSpec *spec, uint64_t *devices,
               struct error *error)
{
	struct room after = *room;

	if (spec->gpus && !reserve(&after, spec, error))
		return false;
	if ((!spec->gpus || room->resources->integrated) && spec->memory > room_free_bytes(room))
		return error &&
		       fail(error, "has %s of memory free, and the model needs %s (see --memory)",
		            format_size(room_free_bytes(room)).text,
		            format_size(spec->memory).text);
	*devices = after.reserved & ~room->reserved;
	return true;
}

/* The KV cache lies where the layers do, so the other kind of memory is of no use to it. */
static uint64_t free_for_cache(const struct room *room, const Kvy__ModelSpec *spec,
                               uint64_t devices)
{
	uint64_t on_gpus = 0;

	if (room->resources->integrated)
		return room_free_bytes(room);
	if (!devices || strcmp(spec->gpu_layers, "0") == 0)
		return MIN(left_of(room->resources->memory, room->shared_bytes - room->gpu_bytes),
		           room_free_bytes(room));
	for (size_t gpu = 0; gpu < gpu_count(room); gpu++)
		on_gpus += devices >> gpu & 1 ? room->resources->gpu_memory[gpu] : 0;
	return spec->gpus ? on_gpus : MIN(left_of(on_gpus, room->gpu_bytes), room_free_bytes(room));
}

uint64_t room_allowance(const struct room *room, const Kvy__ModelSpec *spec, uint64_t devices)
{
	uint64_t spare = left_of(free_for_cache(room, spec, devices), spec->memory) / 2;

	if (spec->memory_wanted)
		spare = MIN(spare, left_of(spec->memory_wanted, spec->memory));
	return spec->memory + spare;
}

const Kvy__Adapter *spec_projector(const Kvy__ModelSpec *spec)
{
	for (size_t i = 0; i < spec->n_adapters; i++)
		if (spec->adapters[i]->projector)
			return spec->adapters[i];
	return NULL;
}

const char *spec_llama_server_option(const Kvy__ModelSpec *spec)
{
	const Kvy__Adapter *projector = spec_projector(spec);

	if (spec->n_engine_args)
		return "--engine-arg";
	if (*spec->cache_type)
		return "--cache-type";
	if (*spec->sampling)
		return "--sampling";
	if (spec->allow_media_urls)
		return "--allow-media-urls";
	return projector && !projector->found ? "--mmproj" : NULL;
}

const char *missing_label(const Kvy__Resources *resources, char *const *selector, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!words_contain(resources->labels, resources->n_labels, selector[i]))
			return selector[i];
	return NULL;
}

bool resources_suit(const Kvy__Resources *resources, const Kvy__Model *model, struct error *error)
{
	const Kvy__Policy *policy = model->policy;
	const Kvy__Server *server = model->spec->server;
	const char *option = spec_llama_server_option(model->spec);

	if (resources_role(resources, policy) == REPLICA_UNSELECTED)
		return resources_match_prefill(resources, policy)
		               ? fail(error, "runs a kvyard that is too old for "
		                             "--prefill-selector; upgrade it")
		               : fail(error, "lacks the label %s",
		                      missing_label(resources, policy->selector,
		                                    policy->n_selector));
	if (!server && !resources->has_builtin)
		return fail(error, "has no kvyard-engine-llama or no llama-server (run `kvyard "
		                   "doctor` there)");
	if (option && !resources->runs_llama_server)
		return fail(error, "runs a kvyard that is too old for %s; upgrade it", option);
	if (server && !*server->url && !resources->allows_exec)
		return fail(error, "forbids --exec engines");
	return true;
}

const char *replica_phase_name(const Kvy__Replica *replica)
{
	static const char *const names[] = {"staging",  "loading", "ready",
	                                    "stopping", "failed",  "installing"};

	return replica && (size_t)replica->phase < COUNT_OF(names) ? names[replica->phase]
	                                                           : "waiting";
}

bool replica_is_starting(const Kvy__Replica *replica)
{
	return replica->phase == KVY__REPLICA__PHASE__INSTALLING ||
	       replica->phase == KVY__REPLICA__PHASE__STAGING ||
	       replica->phase == KVY__REPLICA__PHASE__LOADING;
}

bool replica_is_live(const Kvy__Replica *replica)
{
	return replica_is_starting(replica) || replica->phase == KVY__REPLICA__PHASE__READY;
}

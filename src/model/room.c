#include "model/room.h"
#include "base/units.h"
#include "base/words.h"
#include "model/role.h"
#include "model/vllm_claim.h"

#include <endian.h>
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

void room_give_back(struct room *room, const Kvy__Replica *replica)
{
	/* One that has no engine yet holds nothing. */
	if (replica_is_starting(replica) && replica->phase != KVY__REPLICA__PHASE__LOADING)
		return;
	if (room->resources->integrated || !(replica->devices | replica->shared_devices))
		room->returning_host_bytes += replica->memory;
	else if (replica->devices)
		room->returning_devices |= replica->devices;
	else
		room->returning_gpu_bytes += replica->memory;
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

/* A worker of 0.1.0 knows only --gpus. */
static uint32_t own_gpu_count(const struct room *room, const Kvy__ModelSpec *spec)
{
	if (spec->gpus || !spec->vllm_gpus || !room->resources->runs_llama_server)
		return spec->gpus;
	return vllm_claim_on(room->resources, spec).gpus;
}

static bool is_remote(const Kvy__ModelSpec *spec)
{
	return spec->server && *spec->server->url;
}

uint64_t room_shared_devices(const struct room *room, const Kvy__ModelSpec *spec)
{
	uint64_t devices = 0;

	if (own_gpu_count(room, spec) || is_remote(spec) || strcmp(spec->gpu_layers, "0") == 0)
		return 0;
	for (size_t gpu = 0; gpu < gpu_count(room); gpu++)
		devices |= (uint64_t)(is_free(room, gpu) || room->resources->integrated) << gpu;
	return devices;
}

/* Where nothing is measured, the next three give all that there is. */
static uint64_t measured_on_host(const struct room *room)
{
	return room->measured && room->measured->host
	               ? room->measured->host + room->returning_host_bytes
	               : room->resources->memory;
}

static uint64_t measured_on_gpu(const struct room *room, size_t gpu)
{
	return room->measured && gpu < room->measured->n_gpus &&
	                       !(room->returning_devices >> gpu & 1)
	               ? room->measured->gpus[gpu]
	               : room->resources->gpu_memory[gpu];
}

static uint64_t measured_on_gpus(const struct room *room, uint64_t devices)
{
	uint64_t bytes = 0;

	for (size_t gpu = 0; gpu < gpu_count(room); gpu++)
		bytes += devices >> gpu & 1 ? measured_on_gpu(room, gpu) : 0;
	return bytes;
}

static uint64_t size_of_gpus(const struct room *room, uint64_t devices)
{
	return measured_on_gpus(&(struct room){.resources = room->resources}, devices);
}

/* What a replica needs of each GPU that it has to itself. */
struct gpu_need {
	uint64_t share;
	double utilization;
	uint64_t likely_share; /* it only guides the choice among GPUs */
};

static struct gpu_need gpu_need_of(const struct room *room, const Kvy__ModelSpec *spec,
                                   uint32_t count)
{
	/* A directory may hold weights in several formats, or vLLM may quantize or offload them. */
	bool is_binding =
		spec->gpus || spec->memory_source == KVY__MODEL_SPEC__MEMORY_SOURCE__ADMIN;

	return (struct gpu_need){is_binding ? spec->memory / count : 0,
	                         vllm_claim_on(room->resources, spec).utilization,
	                         spec->memory / count};
}

static bool is_measured_free(const struct room *room, size_t gpu, struct gpu_need need)
{
	/* Which of its GPUs a replica with none of its own will free is not known. */
	uint64_t bytes = measured_on_gpu(room, gpu) + room->returning_gpu_bytes;

	return bytes >= need.share &&
	       (double)bytes >= need.utilization * (double)room->resources->gpu_memory[gpu];
}

static int grade_gpu(const struct room *room, size_t gpu, struct gpu_need need)
{
	const struct gpu_need likely = {.share = need.likely_share,
	                                .utilization = need.utilization};

	return is_measured_free(room, gpu, need) + is_measured_free(room, gpu, likely);
}

static bool is_better_gpu(const struct room *room, size_t gpu, size_t best, struct gpu_need need)
{
	const uint64_t *sizes = room->resources->gpu_memory;

	if (best == MAX_GPUS)
		return true;
	int lead = grade_gpu(room, gpu, need) - grade_gpu(room, best, need);
	if (lead != 0)
		return lead > 0;
	/* The smallest that will do, or else the one that comes nearest. */
	return MIN(sizes[gpu], sizes[best]) >= need.likely_share ? sizes[gpu] < sizes[best]
	                                                         : sizes[gpu] > sizes[best];
}

/* Each GPU must hold its share by itself: free memory on other cards does not help. */
static bool reserve(struct room *room, const Kvy__ModelSpec *spec, uint32_t count,
                    struct error *error)
{
	const struct gpu_need need = gpu_need_of(room, spec, count);

	for (uint32_t found = 0; found < count; found++) {
		size_t best = MAX_GPUS;

		for (size_t gpu = 0; gpu < gpu_count(room); gpu++)
			if (is_free(room, gpu) && !(room->in_use >> gpu & 1) &&
			    room->resources->gpu_memory[gpu] >= need.share &&
			    is_better_gpu(room, gpu, best, need))
				best = gpu;
		if (best == MAX_GPUS)
			return fail(error,
			            "has %u of %zu GPUs free%s%s%s, and the model needs %u%s",
			            found, gpu_count(room), need.share ? " with " : "",
			            need.share ? format_size(need.share).text : "",
			            need.share ? " or more" : "", count,
			            spec->gpus ? "" : " for vLLM (see --gpus)");
		room->reserved |= (uint64_t)1 << best;
	}
	return room->shared_bytes <= shared_capacity(room) ||
	       fail(error, "has its GPUs in use by models without --gpus");
}

bool room_fits(const struct room *room, const Kvy__ModelSpec *spec, uint64_t *devices,
               struct error *error)
{
	struct room after = *room;
	uint32_t count = own_gpu_count(room, spec);

	if (count && !reserve(&after, spec, count, error))
		return false;
	if ((!count || room->resources->integrated) && spec->memory > room_free_bytes(room))
		return error &&
		       fail(error, "has %s of memory free, and the model needs %s (see --memory)",
		            format_size(room_free_bytes(room)).text,
		            format_size(spec->memory).text);
	*devices = after.reserved & ~room->reserved;
	return true;
}

static bool has_free_gpus(const struct room *room, const Kvy__ModelSpec *spec, uint64_t devices)
{
	const struct gpu_need need =
		gpu_need_of(room, spec, (uint32_t)__builtin_popcountll(devices));

	for (size_t gpu = 0; gpu < gpu_count(room); gpu++)
		if (devices >> gpu & 1 && !is_measured_free(room, gpu, need))
			return false;
	return true;
}

bool room_has_free_memory(const struct room *room, const Kvy__ModelSpec *spec, uint64_t devices)
{
	if (!room->measured || is_remote(spec))
		return true;
	if (room->resources->integrated)
		return spec->memory <= measured_on_host(room);
	if (devices)
		return has_free_gpus(room, spec, devices);
	uint64_t shared = room_shared_devices(room, spec);
	uint64_t on_gpus =
		measured_on_gpus(room, shared) + (shared ? room->returning_gpu_bytes : 0);
	/* Only other programs would push such a model's layers out to the host. */
	bool belongs_on_gpus = spec->memory <= left_of(size_of_gpus(room, shared), room->gpu_bytes);

	return spec->memory <= on_gpus + (belongs_on_gpus ? 0 : measured_on_host(room));
}

/* The KV cache lies where the layers do, so the other kind of memory is of no use to it. */
static uint64_t free_for_cache(const struct room *room, const Kvy__ModelSpec *spec,
                               uint64_t devices)
{
	if (room->resources->integrated)
		return MIN(room_free_bytes(room), measured_on_host(room));
	if (!devices || strcmp(spec->gpu_layers, "0") == 0) {
		uint64_t on_host =
			left_of(room->resources->memory, room->shared_bytes - room->gpu_bytes);

		return MIN(MIN(on_host, room_free_bytes(room)), measured_on_host(room));
	}
	if (spec->gpus)
		return measured_on_gpus(room, devices);
	uint64_t on_gpus = left_of(size_of_gpus(room, devices), room->gpu_bytes);
	return MIN(MIN(on_gpus, room_free_bytes(room)),
	           measured_on_gpus(room, devices) + room->returning_gpu_bytes);
}

uint64_t room_allowance(const struct room *room, const Kvy__ModelSpec *spec, uint64_t devices)
{
	uint64_t spare = left_of(free_for_cache(room, spec, devices), spec->memory) / 2;

	if (spec->memory_wanted)
		spare = MIN(spare, left_of(spec->memory_wanted, spec->memory));
	return spec->memory + spare;
}

uint64_t spec_tag(ProtobufCBinaryData spec_digest)
{
	uint64_t start = 0;

	memcpy(&start, spec_digest.data, MIN(spec_digest.len, sizeof(start)));
	return be64toh(start);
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
	if (spec->pools)
		return "embedding and reranking models";
	/* A record of 0.1.0 has no own_context, and means what that engine made of its template. */
	if (spec->own_context && strchr(spec->chat_template, '{'))
		return "a Jinja --chat-template";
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
		               ? fail(error, TOO_OLD_FOR, "--prefill-selector")
		               : fail(error, "lacks the label %s",
		                      missing_label(resources, policy->selector,
		                                    policy->n_selector));
	if (!server && !resources->has_builtin)
		return fail(error, "has no kvyard-engine-llama or no llama-server (run `kvyard "
		                   "doctor` there)");
	if (option && !resources->runs_llama_server)
		return fail(error, TOO_OLD_FOR, option);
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

#include "worker/engines/gpu_claim.h"
#include "model/vllm_claim.h"
#include "worker/engines/engine_ops.h"

#include <sys/param.h>

static uint64_t claim_on(uint64_t card, const Kvy__Resources *resources, const Kvy__ModelSpec *spec,
                         const Kvy__Replica *replica)
{
	/* An engine sizes itself by the memory that is free when it starts. */
	if (replica_is_starting(replica))
		return UINT64_MAX;
	/* It may spread itself over shared GPUs in any way. */
	uint64_t counted = replica->memory / MAX(__builtin_popcountll(replica->devices), 1);
	if (!spec->server)
		return counted;
	if (engine_ops_for(spec, resources) != &vllm_engine_ops)
		return spec->memory_declared ? counted : card;
	/* vLLM allocates the last of its share only at its first large batch. */
	const struct vllm_claim claim = vllm_claim_of(engine_command_for(spec->server, resources));
	return claim.is_bounded ? (uint64_t)((double)card * claim.utilization) : card;
}

void gpu_claim_add(uint64_t claims[MAX_GPUS], const struct resources *resources,
                   const Kvy__ModelSpec *spec, const Kvy__Replica *replica)
{
	uint64_t devices = replica->devices | replica->shared_devices;

	/* A share is of the whole card, whatever --gpu-memory says. */
	for (size_t gpu = 0; gpu < resources->device_count; gpu++) {
		if (!(devices >> gpu & 1))
			continue;
		uint64_t claim = claim_on(resources->devices[gpu].memory, &resources->message, spec,
		                          replica);

		claims[gpu] += MIN(claim, UINT64_MAX - claims[gpu]);
	}
}

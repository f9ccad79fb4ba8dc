#include "worker/engines/gpu_claim.h"
#include "worker/engines/engine_ops.h"

#include <string.h>
#include <sys/param.h>

#define VLLM_SHARE_FLAG "--gpu-memory-utilization"
#define VLLM_DEFAULT_SHARE 0.92

/* The words may be a shell's, with the whole command in one. What cannot be read counts as all. */
static double vllm_share(const Kvy__Variant *command)
{
	char *text = words_join(command->words, command->n_words, " ");
	double share = 1;

	/* vLLM takes both spellings of a flag. */
	for (char *at = text; (at = strchr(at, '_'));)
		*at = '-';
	if (strstr(text, "vllm serve ") && !strstr(text, "--config"))
		share = VLLM_DEFAULT_SHARE;
	for (char *at = text; (at = strstr(at, VLLM_SHARE_FLAG));) {
		at += strlen(VLLM_SHARE_FLAG);
		share = strtod(at + strspn(at, "= '\""), NULL);
	}
	/* With that flag, vLLM ignores the share. */
	if (strstr(text, "--kv-cache-memory") || !(share > 0 && share <= 1))
		share = 1;
	free(text);
	return share;
}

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
	return (uint64_t)((double)card * vllm_share(engine_command_for(spec->server, resources)));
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

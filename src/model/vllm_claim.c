#include "model/vllm_claim.h"
#include "base/words.h"
#include "model/room.h"

#include <math.h>
#include <string.h>

#define USUAL_UTILIZATION 0.92
#define MAX_SHARING_UTILIZATION 0.5
#define VISIBLE_DEVICES "CUDA_VISIBLE_DEVICES="
/* The flags may lie within the one word of a shell's -c. */
#define SEPARATORS " \t\r\n\"';=\\"

enum vllm_flag {
	TENSOR,
	PIPELINE,
	CONTEXT,
	DATA,
	LOCAL_DATA,
	UTILIZATION,
	FLAG_KINDS
};

/* argparse takes any start of a long flag that no other flag has. */
static const struct {
	const char *brief, *start, *whole;
} spellings[FLAG_KINDS] = {
	[TENSOR] = {"-tp", "--tensor-p", "--tensor-parallel-size"},
	[PIPELINE] = {"-pp", "--pipeline", "--pipeline-parallel-size"},
	[CONTEXT] = {"-pcp", "--prefill-context", "--prefill-context-parallel-size"},
	[DATA] = {"-dp", "--data-parallel-size", "--data-parallel-size"},
	[LOCAL_DATA] = {"-dpl", "--data-parallel-size-", "--data-parallel-size-local"},
	[UTILIZATION] = {"", "--gpu-mem", "--gpu-memory-utilization"},
};

/* With one of these, the other flags do not give the number of GPUs on this node. */
static char *const opaque_flags[] = {"--config", "--device-ids", "--nnodes", "--data-parallel-rank",
                                     "-dpn"};

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

/* FLAG_KINDS for any other word. */
static enum vllm_flag flag_of(const char *word)
{
	enum vllm_flag flag = 0;

	if (strcmp(word, "--device-memory-utilization") == 0)
		return UTILIZATION;
	while (flag < FLAG_KINDS && strcmp(word, spellings[flag].brief) != 0 &&
	       !(starts_with(word, spellings[flag].start) &&
	         starts_with(spellings[flag].whole, word)))
		flag++;
	return flag;
}

/* NAN for what only a shell or vLLM can read. */
static double number_of(const char *word)
{
	char *end;
	double value = strtod(word ? word : "", &end);

	return value > 0 && !*end ? value : NAN;
}

struct vllm_claim vllm_claim_of(const Kvy__Variant *variant)
{
	char *command = words_join(variant->words, variant->n_words, " ");
	double values[FLAG_KINDS] = {[TENSOR] = 1,
	                             [PIPELINE] = 1,
	                             [CONTEXT] = 1,
	                             [DATA] = 1,
	                             [UTILIZATION] = USUAL_UTILIZATION};
	bool is_opaque = strstr(command, VISIBLE_DEVICES) != NULL;
	/*
	 * Only a stated share is a bound, since the newest vLLM's default is the whole card. A size
	 * for the KV cache overrides the share.
	 */
	bool is_bounded = false;
	bool sizes_cache = false;
	char *rest;

	for (char *word = strtok_r(command, SEPARATORS, &rest); word;
	     word = strtok_r(NULL, SEPARATORS, &rest)) {
		for (char *underscore = word; (underscore = strchr(underscore, '_'));)
			*underscore = '-';
		enum vllm_flag flag = flag_of(word);

		is_opaque |= words_contain(opaque_flags, COUNT_OF(opaque_flags), word);
		sizes_cache |= starts_with(word, "--kv-cache-memory");
		is_bounded |= flag == UTILIZATION;
		if (flag != FLAG_KINDS)
			values[flag] = number_of(strtok_r(NULL, SEPARATORS, &rest));
	}
	free(command);
	double count = values[TENSOR] * values[PIPELINE] * values[CONTEXT] *
	               values[values[LOCAL_DATA] == 0 ? DATA : LOCAL_DATA];
	double utilization =
		isnan(values[UTILIZATION]) ? USUAL_UTILIZATION : fmin(values[UTILIZATION], 1);

	if (is_opaque || isnan(count) || utilization <= MAX_SHARING_UTILIZATION)
		count = 0;
	return (struct vllm_claim){(uint32_t)fmin(count, UINT16_MAX), utilization,
	                           is_bounded && !sizes_cache && !isnan(values[UTILIZATION])};
}

static bool applies(const Kvy__Variant *variant, const Kvy__Resources *resources)
{
	return !missing_label(resources, variant->selector, variant->n_selector);
}

static bool names_devices(const Kvy__Server *server, const Kvy__Resources *resources)
{
	for (size_t i = 0; i < server->n_environment; i++) {
		const Kvy__Variant *variant = server->environment[i];

		if (variant->n_words && starts_with(variant->words[0], VISIBLE_DEVICES) &&
		    applies(variant, resources))
			return true;
	}
	return false;
}

bool spec_runs_vllm(const Kvy__ModelSpec *spec)
{
	for (size_t i = 0; spec->server && i < spec->server->n_commands; i++)
		if (spec->server->commands[i]->runs_vllm)
			return true;
	return false;
}

struct vllm_claim vllm_claim_on(const Kvy__Resources *resources, const Kvy__ModelSpec *spec)
{
	const Kvy__Server *server = spec->server;
	size_t i = 0;

	if (!server || !resources->n_gpu_memory)
		return (struct vllm_claim){0};
	while (i < server->n_commands && !applies(server->commands[i], resources))
		i++;
	if (i == server->n_commands || !server->commands[i]->runs_vllm ||
	    names_devices(server, resources))
		return (struct vllm_claim){0};
	return vllm_claim_of(server->commands[i]);
}

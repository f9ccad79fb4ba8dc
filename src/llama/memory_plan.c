#include "llama/memory_plan.h"
#include "llama/gguf_shape.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

#define SHORT_CONTEXT 8192 /* the default without own_context, and for embeddings */
#define LEAST_CONTEXT 4096
#define CELL_STEP 256            /* llama-server pads its caches to this */
#define MAX_KV_TOKENS (1U << 30) /* llama-server counts them in an int */
#define POOLING_LAST 3

/*
 * Measured on a CPU with flash attention, as resident memory. Weights count once: where ggml
 * repacks them, the file's pages stay mapped as well, but the kernel can drop those.
 */
#define ADAPTER_BYTES (12.0 * MIB)
#define SERVER_BYTES (30.0 * MIB)
#define TOKEN_BYTES 200.0 /* of the vocabulary */
#define MERGE_BYTES 150.0
#define CANDIDATE_BYTES 16.0 /* of each token, in each slot: its logit and the sampler's copy */
#define MASK_ENTRY_BYTES 2.7 /* 2 in current builds, more in older ones */
#define CELL_BYTES 48.0      /* of bookkeeping, beside its KV */

static const struct {
	const char *name;
	double bytes; /* of 32 elements */
} cache_types[] = {
	{"f16", 64},  {"f32", 128}, {"bf16", 64}, {"q8_0", 34},   {"q5_1", 24},
	{"q5_0", 22}, {"q4_1", 20}, {"q4_0", 18}, {"iq4_nl", 18},
};

/* 0 for an unknown type. */
static double element_bytes(const char *type)
{
	for (size_t i = 0; i < COUNT_OF(cache_types); i++)
		if (strcmp(type && *type ? type : "f16", cache_types[i].name) == 0)
			return cache_types[i].bytes / 32;
	return 0;
}

bool cache_type_check(const char *type, struct error *error)
{
	return element_bytes(type) > 0 || fail(error,
	                                       "'%.40s' is not a cache type; use f16, q8_0, f32, "
	                                       "bf16, q5_1, q5_0, q4_1, q4_0 or "
	                                       "iq4_nl",
	                                       type);
}

/* Bytes are doubles until the end, so that nothing overflows. */
struct planner {
	const struct gguf_model *model;
	const struct gguf_shape *shape;
	const struct memory_request *request;
	uint64_t slots, allowance;
	bool generates;
	double element_bytes;
};

static double padded(double cells)
{
	return CELL_STEP * ceil(cells / CELL_STEP);
}

static double sequences(const struct planner *planner)
{
	return (double)planner->slots + planner->generates;
}

static bool has_kv(const struct gguf_model *model)
{
	return model->causal && model->shape->full_elements + model->shape->window_elements > 0;
}

static double kv_bytes(const struct planner *planner, const struct memory_plan *plan, double batch)
{
	const struct gguf_shape *shape = planner->shape;
	double cells = padded((double)plan->kv_tokens);
	double window_cells = MIN(cells, padded(shape->window * sequences(planner) + batch));
	double elements = cells * shape->full_elements + window_cells * shape->window_elements;

	return has_kv(planner->model) ? elements * planner->element_bytes + cells * CELL_BYTES : 0;
}

/*
 * A mask has an entry for each token of a batch and each cell in use. Beside a cache it becomes
 * resident only as that fills, and a real model's stays within a tenth of the cache.
 */
static double mask_bytes(const struct memory_plan *plan, double batch, double cache_bytes)
{
	double of_full_cache = batch * (double)plan->kv_tokens * MASK_ENTRY_BYTES;

	return batch * batch * MASK_ENTRY_BYTES + MIN(of_full_cache, cache_bytes / 10);
}

/* The buffers for blocks, and one snapshot. */
static double transfer_bytes(const struct planner *planner, const struct memory_plan *plan)
{
	const struct gguf_shape *shape = planner->shape;
	double token = (shape->full_elements + shape->window_elements) * planner->element_bytes;
	double window = (double)MIN(shape->window, plan->context) * shape->window_elements;

	return TRANSFER_BUFFERS * MIN(ENGINE_BATCH_TOKENS * token, TRANSFER_BUFFER_MAX) +
	       window * planner->element_bytes + shape->state_bytes;
}

static uint64_t total_bytes(const struct planner *planner, const struct memory_plan *plan)
{
	const struct gguf_shape *shape = planner->shape;
	double batch = (double)plan->batch_tokens + (double)planner->slots;
	double vocabulary = (double)planner->model->token_count;
	double cache = kv_bytes(planner, plan, batch);
	double bytes = ADAPTER_BYTES + SERVER_BYTES + shape->weight_bytes;

	bytes += (double)planner->request->extra_bytes;
	bytes += vocabulary * TOKEN_BYTES + shape->merges * MERGE_BYTES;
	bytes += cache + mask_bytes(plan, batch, cache);
	bytes += batch * shape->activations * sizeof(float);
	bytes += sequences(planner) * shape->state_bytes;
	if (planner->generates)
		bytes += (double)planner->slots * vocabulary * CANDIDATE_BYTES +
		         transfer_bytes(planner, plan);
	return bytes < 0x1p64 ? (uint64_t)bytes : UINT64_MAX;
}

static uint64_t for_every_slot(const struct planner *planner, uint64_t context)
{
	if (context > MAX_KV_TOKENS / planner->slots)
		return MAX(context, MAX_KV_TOKENS);
	return planner->slots * context;
}

static struct memory_plan plan_of(const struct planner *planner, uint64_t context,
                                  uint64_t kv_tokens)
{
	struct memory_plan plan = {context, kv_tokens, ENGINE_BATCH_TOKENS, 0};
	bool splits_inputs = planner->model->causal && planner->shape->pooling == POOLING_LAST;

	if (!planner->generates)
		plan.kv_tokens = for_every_slot(planner, context);
	if (!planner->generates && !splits_inputs)
		plan.batch_tokens = context;
	plan.bytes = total_bytes(planner, &plan);
	return plan;
}

/* Without a given kv_tokens, the cache holds just one request. */
static struct memory_plan plan_for_context(const struct planner *planner, uint64_t context)
{
	uint64_t given = MIN(planner->request->kv_tokens, for_every_slot(planner, context));

	return plan_of(planner, context, MAX(context, given));
}

/* A context of 0 looks for the context; any other, for the cache that goes with it. */
static struct memory_plan candidate(const struct planner *planner, uint64_t context,
                                    uint64_t tokens)
{
	return context ? plan_of(planner, context, tokens) : plan_for_context(planner, tokens);
}

/* The plan for `most` tokens, the largest multiple of the step that fits, or `least`. */
static struct memory_plan largest(const struct planner *planner, uint64_t context, uint64_t least,
                                  uint64_t most)
{
	bool costs_nothing = planner->generates && !has_kv(planner->model);
	uint64_t low = least / CELL_STEP, high = most / CELL_STEP;

	if (costs_nothing || candidate(planner, context, most).bytes <= planner->allowance)
		return candidate(planner, context, most);
	while (low < high) {
		uint64_t middle = high - (high - low) / 2;

		if (candidate(planner, context, middle * CELL_STEP).bytes <= planner->allowance)
			low = middle;
		else
			high = middle - 1;
	}
	return candidate(planner, context, MAX(least, low * CELL_STEP));
}

static uint64_t choose_context(const struct planner *planner)
{
	bool own = planner->request->own_context;
	uint64_t most = MIN(planner->model->trained_context,
	                    own && planner->generates ? ENGINE_MAX_CONTEXT : SHORT_CONTEXT);

	return largest(planner, 0, own ? MIN(most, LEAST_CONTEXT) : most, most).context;
}

struct memory_plan memory_plan(const struct gguf_model *model, const struct memory_request *request,
                               uint64_t allowance)
{
	double element = element_bytes(request->cache_type);
	struct planner planner = {
		.model = model,
		.shape = model->shape,
		.request = request,
		.slots = request->slots ? request->slots : ENGINE_DEFAULT_SLOTS,
		.allowance = allowance,
		.generates = model->task == GGUF_GENERATE,
		.element_bytes = element > 0 ? element : sizeof(float),
	};
	uint64_t context = request->context ? request->context : choose_context(&planner);

	if (request->kv_tokens || !planner.generates)
		return plan_for_context(&planner, context);
	return largest(&planner, context, context, for_every_slot(&planner, context));
}

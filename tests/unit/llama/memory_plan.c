#include "llama/memory_plan.h"
#include "files.h"
#include "llama/gguf_shape.h"

#include <criterion/criterion.h>

#define LAYER 128 /* elements of a token's KV in one layer */
#define LARGE ".block_count=32 .attention.key_length=1024 .attention.value_length=1024"
#define LARGE_TOKEN_BYTES (128 * KIB)
#define SSM ".ssm.conv_kernel=4 .ssm.inner_size=256 .ssm.state_size=32 .ssm.group_count=1"
#define SSM_BYTES (4 * (3 * (256 + 2 * 32) + 256 * 32))
#define MAMBA SSM " .attention.head_count=0 .attention.head_count_kv=0 blk.0.ssm_a blk.1.ssm_a"

#define PLAN(model, allowance, ...)                                                                \
	memory_plan(model, &(struct memory_request){.slots = 4, __VA_ARGS__}, allowance)

TestSuite(memory_plan, .init = scratch_enter, .fini = scratch_leave);

static void expect_caches(const char *architecture, const char *description, double full,
                          double window, double state)
{
	const struct gguf_shape *shape = model_of(architecture, description)->shape;

	cr_expect(shape->full_elements == full && shape->window_elements == window &&
	                  shape->state_bytes == state,
	          "%s %s: %g, %g, %g", architecture, description, shape->full_elements,
	          shape->window_elements, shape->state_bytes);
}

static void expect_sizes(struct memory_plan plan, uint64_t context, uint64_t kv_tokens)
{
	cr_expect(plan.context == context && plan.kv_tokens == kv_tokens,
	          "%zu of %zu, not %zu of %zu", (size_t)plan.context, (size_t)plan.kv_tokens,
	          (size_t)context, (size_t)kv_tokens);
}

Test(memory_plan, counts_the_kv_of_dense_and_latent_attention)
{
	expect_caches("llama", "", 2 * LAYER, 0, 0);
	expect_caches("openelm", ".attention.head_count_kv=1,2", 3 * LAYER, 0, 0);
	expect_caches("deepseek2",
	              ".attention.key_length=576 .attention.value_length=512 "
	              ".attention.key_length_mla=192",
	              2 * 576, 0, 0);
}

Test(memory_plan, knows_which_layers_keep_a_window)
{
	expect_caches("gemma2", "", LAYER, LAYER, 0);
	expect_caches("gemma3", ".block_count=13 .attention.sliding_window=512", 2 * LAYER,
	              11 * LAYER, 0);
	expect_caches("gemma3", "", 2 * LAYER, 0, 0);
	expect_caches("gemma4",
	              ".block_count=4 .attention.sliding_window=512 .attention.shared_kv_layers=1 "
	              ".attention.sliding_window_pattern=1,0,1,0 .attention.key_length_swa=32",
	              LAYER, 2 * (32 + 64), 0);
	expect_caches("unheard-of", ".attention.sliding_window=512", 2 * LAYER, 0, 0);
}

Test(memory_plan, counts_state_in_place_of_kv_in_recurrent_layers)
{
	expect_caches("mamba", MAMBA, 0, 0, 2 * SSM_BYTES);
	expect_caches("qwen35", SSM " blk.0.ssm_a blk.1.attn_output.weight", LAYER, 0, SSM_BYTES);
	expect_caches("falcon-h1", SSM " .block_count=1 blk.0.ssm_a blk.0.attn_output.weight",
	              LAYER, 0, SSM_BYTES);
	expect_caches("lfm2", ".shortconv.l_cache=3 blk.0.shortconv.conv.weight", LAYER, 0,
	              4 * 2 * 128);
	expect_caches("rwkv7", ".block_count=1 .wkv.head_size=64 blk.0.time_mix_key.weight", 0, 0,
	              4 * 128 * (64 + 2));
}

static double bytes_a_token(const struct gguf_model *model, const char *type)
{
	uint64_t small = PLAN(model, 0, .context = 32768, .cache_type = type).bytes;
	uint64_t large = PLAN(model, 0, .context = 65536, .cache_type = type).bytes;

	return (double)(large - small) / 32768;
}

Test(memory_plan, grows_by_the_kv_of_each_token_in_its_cache_type)
{
	const struct gguf_model *model = model_of("llama", LARGE);

	cr_assert_float_eq(bytes_a_token(model, NULL) / LARGE_TOKEN_BYTES, 1, 0.03);
	cr_assert_float_eq(bytes_a_token(model, "") / LARGE_TOKEN_BYTES, 1, 0.03);
	cr_assert_float_eq(bytes_a_token(model, "q8_0") / LARGE_TOKEN_BYTES, 34.0 / 64, 0.03);
	model = model_of("gpt-oss", LARGE " .attention.sliding_window=128");
	cr_assert_float_eq(bytes_a_token(model, "f16") / LARGE_TOKEN_BYTES, 0.5, 0.03);
}

Test(memory_plan, adds_adapters_and_the_projector)
{
	const struct gguf_model *model = model_of("llama", "");

	cr_assert_eq(PLAN(model, 0, .extra_bytes = GIB).bytes - PLAN(model, 0).bytes, GIB);
}

Test(memory_plan, spans_the_least_and_the_most_context)
{
	const struct gguf_model *model = model_of("llama", LARGE);

	expect_sizes(PLAN(model, 0, .own_context = true), 4096, 4096);
	expect_sizes(PLAN(model, UINT64_MAX, .own_context = true), 131072, 4 * 131072);
	expect_sizes(PLAN(model, 0), 8192, 8192);
	expect_sizes(PLAN(model, UINT64_MAX), 8192, 4 * 8192);
	model = model_of("llama", LARGE " .context_length=1000");
	expect_sizes(PLAN(model, 0, .own_context = true), 1000, 1000);
	expect_sizes(PLAN(model, UINT64_MAX, .own_context = true), 1000, 4000);
}

Test(memory_plan, takes_the_most_that_fits)
{
	const struct gguf_model *model = model_of("llama", LARGE);

	for (uint64_t allowance = GIB; allowance < 60 * GIB; allowance += 777 * MIB) {
		struct memory_plan plan = PLAN(model, allowance, .own_context = true);

		cr_assert(plan.bytes <= allowance &&
		          allowance - plan.bytes < 270 * LARGE_TOKEN_BYTES);
		cr_assert(plan.context % 256 == 0 && plan.kv_tokens >= plan.context);
		cr_assert(plan.context == 131072 || plan.kv_tokens == plan.context);
		expect_sizes(PLAN(model, plan.bytes, .own_context = true), plan.context,
		             plan.kv_tokens);
	}
}

Test(memory_plan, grants_explicit_sizes)
{
	const struct gguf_model *model = model_of("llama", LARGE);

	expect_sizes(PLAN(model, 0, .context = 200000), 200000, 200000);
	expect_sizes(PLAN(model, 0, .context = 1024, .kv_tokens = 3000), 1024, 3000);
	expect_sizes(PLAN(model, UINT64_MAX, .context = 1024, .kv_tokens = 3000), 1024, 3000);
	expect_sizes(PLAN(model, UINT64_MAX, .context = 1024, .kv_tokens = 10), 1024, 1024);
	expect_sizes(PLAN(model, UINT64_MAX, .context = 1024, .kv_tokens = 9000), 1024, 4096);
}

Test(memory_plan, gives_a_recurrent_model_its_context_for_nothing)
{
	const struct gguf_model *model = model_of("mamba", MAMBA);
	struct memory_plan plan = PLAN(model, 0, .own_context = true);

	expect_sizes(plan, 131072, 4 * 131072);
	cr_assert_eq(plan.bytes, PLAN(model, 0, .context = 256).bytes);
}

Test(memory_plan, fits_a_whole_input_of_an_embedding_model_in_a_batch)
{
	struct memory_plan plan = PLAN(model_of("bert", ""), UINT64_MAX, .own_context = true);

	expect_sizes(plan, 8192, 4 * 8192);
	cr_assert_eq(plan.batch_tokens, 8192);
	plan = PLAN(model_of("qwen3", ".pooling_type=1"), 0, .context = 2048, .kv_tokens = 1);
	expect_sizes(plan, 2048, 4 * 2048);
	cr_assert_eq(plan.batch_tokens, 2048);
	cr_assert_eq(PLAN(model_of("qwen3", ".pooling_type=3"), 0).batch_tokens,
	             ENGINE_BATCH_TOKENS);
	cr_assert_eq(PLAN(model_of("llama", ""), 0).batch_tokens, ENGINE_BATCH_TOKENS);
}

Test(memory_plan, saturates_on_absurd_sizes)
{
	const struct gguf_model *model =
		model_of("llama", ".context_length=4294967295 .attention.head_count_kv=4294967295 "
	                          ".attention.key_length=4294967295");
	struct memory_request request = {.slots = UINT64_MAX, .context = UINT64_MAX};

	cr_assert_eq(PLAN(model, GIB).bytes, UINT64_MAX);
	expect_sizes(PLAN(model, GIB, .own_context = true), 4096, 4096);
	expect_sizes(PLAN(model, UINT64_MAX, .own_context = true), ENGINE_MAX_CONTEXT,
	             4ULL * ENGINE_MAX_CONTEXT);
	cr_assert_eq(memory_plan(model, &request, GIB).bytes, UINT64_MAX);
}

Test(memory_plan, knows_the_cache_types)
{
	cr_assert(cache_type_check("q8_0", &error) && cache_type_check("iq4_nl", &error));
	cr_assert_not(cache_type_check("q4_k", &error));
	expect_message("'q4_k' is not a cache type; use f16, q8_0");
}

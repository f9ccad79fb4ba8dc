#include "files.h"
#include "llama/gguf_shape.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

#define LORA "general.type=adapter adapter.type=lora blk.0.attn_k.weight.lora_a"

TestSuite(gguf, .init = scratch_enter, .fini = scratch_leave);

Test(gguf, describes_a_plain_model)
{
	const struct gguf_model *model = model_of("llama", "");

	cr_assert_str_eq(model->path, "model.gguf");
	cr_assert_str_eq(model->architecture, "llama");
	cr_assert(model->task == GGUF_GENERATE && model->causal && !model->has_pooling);
	cr_assert(!model->has_chat_template && !model->learned_positions && !model->long_rope);
	cr_assert(model->trained_context == 131072 && model->original_context == 0);
}

Test(gguf, marks_control_and_unknown_tokens_only)
{
	const struct gguf_model *model = model_of("llama", "");
	const struct gguf_token *tokens = model->tokens;

	cr_assert_eq(model->token_count, 4);
	cr_assert(tokens[0].control && tokens[1].control && !tokens[2].control &&
	          !tokens[3].control);
	cr_assert(tokens[2].size == 2 && memcmp(tokens[2].text, "é", 2) == 0);
	cr_assert_not(model_of("llama", "tokenizer.ggml.token_type=3,")->tokens[1].control);
}

Test(gguf, notices_templates_and_kinds_of_positions)
{
	const struct gguf_model *model = model_of(
		"phi3", ".rope.scaling.original_context_length=4096 rope_factors_long.weight");

	cr_assert(model->long_rope && model->original_context == 4096);
	cr_assert(model_of("gpt2", "position_embd.weight")->learned_positions);
	cr_assert(model_of("llama", "tokenizer.chat_template={{x}}")->has_chat_template);
}

Test(gguf, tells_the_task)
{
	cr_assert_eq(model_of("qwen3", ".pooling_type=0")->task, GGUF_GENERATE);
	cr_assert_eq(model_of("qwen3", ".pooling_type=3")->task, GGUF_EMBED);
	cr_assert_eq(model_of("qwen3", ".pooling_type=4")->task, GGUF_RERANK);
	cr_assert_eq(model_of("llama", ".attention.causal=0")->task, GGUF_EMBED);
	cr_assert_eq(model_of("bert", "cls.output.weight")->task, GGUF_RERANK);
	cr_assert(model_of("qwen3", ".pooling_type=3")->has_pooling);
	cr_assert_not(model_of("gemma-embedding", ".pooling_type=1")->causal);
}

Test(gguf, sends_other_kinds_of_model_to_exec)
{
	const char *architectures[] = {"t5", "dream", "llada", "clip"};

	for (size_t i = 0; i < COUNT_OF(architectures); i++) {
		write_model("m.gguf", architectures[i], "");
		expect_refusal("m.gguf", "--exec");
	}
	write_model("m.gguf", "llama", "tokenizer.ggml.model=no_vocab");
	expect_refusal("m.gguf", "is not a decoder-only language model; serve it with --exec");
	write_gguf("m.gguf", "flux", "img_in.weight");
	expect_refusal("m.gguf", "--exec");
}

Test(gguf, refuses_sizes_that_no_model_has)
{
	write_model("m.gguf", "llama", ".block_count=1025");
	expect_refusal("m.gguf", "block_count is 1025");
	write_model("m.gguf", "llama", ".context_length=long");
	expect_refusal("m.gguf", "llama.context_length");
	write_model("m.gguf", "llama", "tokenizer.ggml.tokens=1,2");
	expect_refusal("m.gguf", "tokens are not texts");
}

Test(gguf, reads_every_shard)
{
	write_model("m-00001-of-00002.gguf", "gpt2", "split.no=0 split.count=2");
	write_gguf("m-00002-of-00002.gguf", "gpt2",
	           "split.no=1 position_embd.weight output.weight");
	struct gguf_model *model = gguf_model_open("m-00001-of-00002.gguf", &error);

	cr_assert(model && model->learned_positions);
	cr_assert_eq(model->shape->weight_bytes, 3 * TENSOR_BYTES);
	gguf_model_close(model);
	expect_refusal("m-00002-of-00002.gguf", "name the first");
}

Test(gguf, names_the_shard_that_is_wrong)
{
	write_model("m-00001-of-00002.gguf", "llama", "split.count=2");
	expect_refusal(".", "m-00002-of-00002.gguf: No such file");
	write_gguf("m-00002-of-00002.gguf", "llama", "split.no=2");
	expect_refusal(".", "is not shard 2");
	write_gguf("m-00002-of-00002.gguf", "llama", "split.no=1 a b");
	cr_assert_eq(truncate("m-00002-of-00002.gguf", 3 * TENSOR_BYTES), 0);
	expect_refusal(".", "m-00002-of-00002.gguf is cut short or damaged: the tensor b");
	write_model("renamed.gguf", "llama", "split.count=2");
	expect_refusal("renamed.gguf", "-00001-of-00002.gguf");
}

static void expect_adapter_refusal(const char *words)
{
	const char *start = "cannot load the adapter a.gguf: ";

	cr_assert_not(gguf_check_adapter("a.gguf", &error));
	cr_assert_eq(strncmp(error.message, start, strlen(start)), 0, "%s", error.message);
	expect_message(words);
}

Test(gguf, takes_only_a_plain_lora_as_an_adapter)
{
	expect_adapter_refusal("No such file");
	write_text("a.gguf", "{}");
	expect_adapter_refusal("not a GGUF");
	write_model("a.gguf", "llama", "");
	expect_adapter_refusal("not a LoRA");
	write_gguf("a.gguf", "llama", LORA " adapter.alora.invocation_tokens=1,2");
	expect_adapter_refusal("is an activated LoRA, which the engine cannot apply");
	write_gguf("a.gguf", "llama", LORA);
	cr_assert(gguf_check_adapter("a.gguf", &error), "%s", error.message);
	expect_refusal("a.gguf", "is an adapter");
}

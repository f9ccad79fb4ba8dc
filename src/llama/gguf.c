#include "llama/gguf.h"
#include "base/text.h"
#include "llama/gguf_directory.h"
#include "llama/gguf_shape.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#define POOLING_RANK 4
#define TOKEN_UNKNOWN 2
#define TOKEN_CONTROL 3

/* Encoder-decoder, diffusion and audio models. */
#define UNSERVED "@(t5|t5encoder|dream|llada|llada-moe|rnd1|*diffusion*|wavtokenizer-dec)"
/* These have no KV cache, whatever their files say. */
#define ENCODERS "@(bert|*-bert|*-bert-*|eurobert|gemma-embedding)"

static bool check_kind(const struct gguf_model *model, struct error *error)
{
	static const char *const refusals[] = {
		[GGUF_LATER_SHARD] = "is a later shard of a model; name the first one",
		[GGUF_PROJECTOR] = "is a projector; give it as --mmproj, or serve it with --exec",
		[GGUF_ADAPTER] = "is an adapter, not a model; name the model that it adapts",
		[GGUF_IMATRIX] = "is an importance matrix, not a model",
		[GGUF_DRAFT] = "only drafts tokens for another model; name that model",
	};
	const struct gguf_file *file = model->file;
	enum gguf_kind kind = gguf_kind_of(file);

	if (kind != GGUF_MODEL)
		return fail(error, "%s %s", model->path, refusals[kind]);
	if (gguf_file_text_is(file, "general.architecture", UNSERVED) ||
	    gguf_file_text_is(file, "tokenizer.ggml.model", "@(|none|no_vocab)") ||
	    gguf_file_value(file, "tokenizer.ggml.tokens").count == 0)
		return fail(error, "%s is not a decoder-only language model; serve it with --exec",
		            model->path);
	return true;
}

static bool add_shard(struct gguf_tensors *tensors, const char *path, uint32_t index,
                      struct error *error)
{
	struct gguf_file *file = gguf_file_open(path, error);
	bool valid = file && gguf_file_check_data(file, error);

	if (valid && gguf_value_number(gguf_file_value(file, "split.no"), 0, 0) != index)
		valid = fail(error, "%s is not shard %u of its model", path, index + 1);
	if (valid)
		gguf_tensors_add(tensors, file);
	gguf_file_close(file);
	return valid;
}

static bool read_tensors(const struct gguf_model *model, struct gguf_tensors *tensors,
                         struct error *error)
{
	uint32_t shards = gguf_value_number(gguf_file_value(model->file, "split.count"), 0, 1);
	size_t suffix = gguf_shard_suffix_length(model->path);
	bool valid = gguf_file_check_data(model->file, error);

	if (shards > GGUF_MAX_SHARDS)
		return fail(error, "%s has %u shards, and the limit is %d", model->path, shards,
		            GGUF_MAX_SHARDS);
	if (shards > 1 && suffix == 0)
		return fail(
			error,
			"%s is the first of %u shards, so its name must end in -00001-of-%05u.gguf",
			model->path, shards, shards);
	gguf_tensors_add(tensors, model->file);
	for (uint32_t i = 1; i < shards && valid; i++) {
		char *path = xformat("%.*s-%05u-of-%05u%s", (int)(strlen(model->path) - suffix),
		                     model->path, i + 1, shards, strrchr(model->path, '.'));

		valid = add_shard(tensors, path, i, error);
		free(path);
	}
	return valid;
}

static bool read_vocabulary(struct gguf_model *model, struct error *error)
{
	struct gguf_value texts = gguf_file_value(model->file, "tokenizer.ggml.tokens");
	struct gguf_value types = gguf_file_value(model->file, "tokenizer.ggml.token_type");

	if (texts.count > GGUF_MAX_TOKENS)
		return fail(error, "it has %zu tokens, and the limit is %u", texts.count,
		            GGUF_MAX_TOKENS);
	model->tokens = xcalloc(texts.count, sizeof(*model->tokens));
	for (struct gguf_text text; gguf_value_take_text(&texts, &text); model->token_count++) {
		uint32_t type = gguf_value_number(types, model->token_count, 0);

		model->tokens[model->token_count] = (struct gguf_token){
			text.bytes, text.size, type == TOKEN_CONTROL || type == TOKEN_UNKNOWN};
	}
	return model->token_count > 0 || fail(error, "its tokens are not texts");
}

static uint32_t parameter(const struct gguf_model *model, const char *name, uint32_t fallback)
{
	return gguf_value_number(gguf_file_parameter(model->file, name), 0, fallback);
}

static void read_task(struct gguf_model *model, const struct gguf_tensors *tensors)
{
	uint32_t pooling = model->shape->pooling;

	model->has_pooling = pooling > 0;
	model->causal = parameter(model, "attention.causal", true) &&
	                !gguf_file_text_is(model->file, "general.architecture", ENCODERS);
	if (pooling == POOLING_RANK || tensors->classifier)
		model->task = GGUF_RERANK;
	else if (pooling > 0 || !model->causal)
		model->task = GGUF_EMBED;
	else
		model->task = GGUF_GENERATE;
}

static bool describe(struct gguf_model *model, const struct gguf_tensors *tensors,
                     struct error *error)
{
	struct gguf_text architecture = gguf_file_text(model->file, "general.architecture");

	model->architecture =
		xformat("%.*s", (int)MIN(architecture.size, GGUF_MAX_NAME), architecture.bytes);
	if (!text_is_token(model->architecture))
		return fail(error, "it names no architecture");
	model->trained_context = parameter(model, "context_length", 0);
	if (model->trained_context == 0)
		return fail(error, "it gives no %s.context_length", model->architecture);
	model->shape = xmalloc(sizeof(*model->shape));
	if (!gguf_shape_read(model->shape, model->file, tensors, error))
		return false;
	read_task(model, tensors);
	model->original_context = parameter(model, "rope.scaling.original_context_length", 0);
	model->has_chat_template = gguf_file_text(model->file, "tokenizer.chat_template").size > 0;
	model->learned_positions = tensors->learned_positions;
	model->long_rope = tensors->long_rope;
	return read_vocabulary(model, error);
}

static bool read_model(struct gguf_model *model, const char *path, struct error *error)
{
	struct gguf_tensors tensors = {0};

	model->path = gguf_locate(path, error);
	if (!model->path)
		return false;
	model->file = gguf_file_open(model->path, error);
	if (!model->file || !check_kind(model, error) || !read_tensors(model, &tensors, error))
		return false;
	return describe(model, &tensors, error) ||
	       fail_within(error, "cannot load %s", model->path);
}

struct gguf_model *gguf_model_open(const char *path, struct error *error)
{
	struct gguf_model *model = xcalloc(1, sizeof(*model));

	if (read_model(model, path, error))
		return model;
	gguf_model_close(model);
	return NULL;
}

void gguf_model_close(struct gguf_model *model)
{
	if (!model)
		return;
	gguf_file_close(model->file);
	free(model->path);
	free(model->architecture);
	free(model->tokens);
	free(model->shape);
	free(model);
}

bool gguf_check_context(const struct gguf_model *model, uint64_t context, struct error *error)
{
	return !model->learned_positions || context <= model->trained_context ||
	       fail(error,
	            "this model's context cannot be more than %" PRIu64 " tokens; lower --context",
	            model->trained_context);
}

bool gguf_check_projector(const char *path, struct error *error)
{
	struct gguf_file *file = gguf_file_open(path, error);
	bool valid = file &&
	             (gguf_kind_of(file) == GGUF_PROJECTOR ||
	              fail(error, "it is another kind of GGUF")) &&
	             gguf_file_check_data(file, error);

	gguf_file_close(file);
	return valid || fail_within(error, "cannot read the projector %s", path);
}

static bool check_lora(const struct gguf_file *file, struct error *error)
{
	if (!gguf_file_text_is(file, "general.type", "adapter") ||
	    !gguf_file_text_is(file, "adapter.type", "lora"))
		return fail(error, "it is not a LoRA adapter");
	if (gguf_file_value(file, "adapter.alora.invocation_tokens").count > 0)
		return fail(error, "it is an activated LoRA, which the engine cannot apply");
	return gguf_file_check_data(file, error);
}

bool gguf_check_adapter(const char *path, struct error *error)
{
	struct gguf_file *file = gguf_file_open(path, error);
	bool valid = file && check_lora(file, error);

	gguf_file_close(file);
	return valid || fail_within(error, "cannot load the adapter %s", path);
}

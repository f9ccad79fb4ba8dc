#include "llama/gguf_shape.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/param.h>

/*
 * Where a file lists no window layers, its architecture implies them: the last of each `period`
 * layers sees every token. Any other architecture is counted as if all layers did.
 */
static const struct window_rule {
	const char *architectures;
	uint32_t period;
	uint32_t window; /* when the file gives none */
} window_rules[] = {
	{"gemma2", 2, 4096}, {"gpt-oss", 2, 0},
	{"gemma3", 6, 0},    {"gemma3n", 5, 0},
	{"llama4", 4, 8192}, {"@(cohere2|olmo2|exaone4|exaone-moe|afmoe)", 4, 0},
	{"plamo3", 8, 0},    {"*", 0, 0},
};

static bool matches(const char *pattern, const char *name)
{
	return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static void note_tensor(struct gguf_tensors *tensors, const struct gguf_tensor *tensor)
{
	const char *name = tensor->name;
	char *part;

	tensors->classifier |= matches("cls.*", name);
	tensors->learned_positions |= strcmp(name, "position_embd.weight") == 0;
	tensors->long_rope |= strstr(name, "rope_factors_long") != NULL;
	if (strncmp(name, "blk.", strlen("blk.")) != 0)
		return;

	unsigned long layer = strtoul(name + strlen("blk."), &part, 10);

	if (layer >= GGUF_MAX_LAYERS)
		return;
	if (strcmp(part, ".ffn_up.weight") == 0)
		tensors->up_rows = MAX(tensors->up_rows, tensor->rows);
	tensors->gated |= matches(".ffn_gate*", part);
	tensors->layers[layer].attention |= matches(".attn_output.*", part);
	tensors->layers[layer].recurrent |= matches(".@(ssm_|shortconv.|time_mix_)*", part);
}

void gguf_tensors_add(struct gguf_tensors *tensors, const struct gguf_file *file)
{
	if (__builtin_add_overflow(tensors->bytes, gguf_file_data_bytes(file), &tensors->bytes))
		tensors->bytes = UINT64_MAX;
	for (size_t i = 0; i < gguf_file_tensor_count(file); i++) {
		struct gguf_tensor tensor = gguf_file_tensor(file, i);

		note_tensor(tensors, &tensor);
	}
}

static uint32_t of_layer(const struct gguf_file *file, const char *name, size_t layer,
                         uint32_t fallback)
{
	return gguf_value_number(gguf_file_parameter(file, name), layer, fallback);
}

static uint32_t of_model(const struct gguf_file *file, const char *name, uint32_t fallback)
{
	return of_layer(file, name, 0, fallback);
}

static const struct window_rule *find_window_rule(const struct gguf_file *file)
{
	const struct window_rule *rule = window_rules;

	while (rule->period &&
	       !gguf_file_text_is(file, "general.architecture", rule->architectures))
		rule++;
	return rule;
}

static bool has_window(const struct gguf_file *file, const struct window_rule *rule, size_t layer)
{
	struct gguf_value pattern = gguf_file_parameter(file, "attention.sliding_window_pattern");

	if (pattern.is_array)
		return gguf_value_number(pattern, layer, 0) != 0;

	uint32_t period = rule->period ? gguf_value_number(pattern, 0, rule->period) : 0;

	return period > 0 && (layer + 1) % period != 0;
}

static double kv_elements(const struct gguf_file *file, const struct gguf_shape *shape,
                          size_t layer, bool window)
{
	uint32_t heads = of_layer(file, "attention.head_count", layer, 0);
	double kv_heads = of_layer(file, "attention.head_count_kv", layer, heads);
	uint32_t head_length = shape->embedding_length / MAX(heads, 1);
	uint32_t key = of_model(file, "attention.key_length", head_length);
	uint32_t value = of_model(file, "attention.value_length", head_length);

	if (window) {
		key = of_model(file, "attention.key_length_swa", key);
		value = of_model(file, "attention.value_length_swa", value);
	}
	/* MLA reads its values out of the cached keys; a sparse one also caches an index. */
	if (of_model(file, "attention.key_length_mla", 0) > 0)
		value = of_model(file, "attention.indexer.key_length", 0);
	return kv_heads * key + kv_heads * value;
}

/* Of one recurrent layer: its last few inputs, and its state. Unused terms are 0. */
static double state_elements(const struct gguf_file *file, const struct gguf_shape *shape)
{
	double inputs = MAX(of_model(file, "ssm.conv_kernel", 0), 1) - 1;
	double inner = of_model(file, "ssm.inner_size", 0);
	double state = of_model(file, "ssm.state_size", 0);
	double groups = of_model(file, "ssm.group_count", 0);
	double convolution = MAX(of_model(file, "shortconv.l_cache", 0), 1) - 1;
	double rwkv_head = of_model(file, "wkv.head_size", 0);
	double delta_head = of_model(file, "kda.head_dim", 0);

	if (rwkv_head > 0)
		return (rwkv_head + of_model(file, "token_shift_count", 2)) *
		       shape->embedding_length;
	if (delta_head > 0)
		return (3 * inputs + delta_head) * delta_head * shape->heads;
	return inputs * (inner + 2 * groups * state) + state * inner +
	       convolution * shape->embedding_length;
}

/* The factors are measured. A gated layer holds its gate, its input and their product. */
static void read_widths(struct gguf_shape *shape, const struct gguf_file *file,
                        const struct gguf_tensors *tensors, size_t layers)
{
	double widest =
		MAX(1.5 * (double)tensors->up_rows, 8.0 * of_model(file, "ssm.inner_size", 0));

	for (size_t layer = 0; layer < layers; layer++) {
		uint32_t dense = of_layer(file, "feed_forward_length", layer, 0);
		double expert = of_layer(file, "expert_feed_forward_length", layer, dense);
		double used = of_layer(file, "expert_used_count", layer, 0);

		shape->heads = MAX(shape->heads, of_layer(file, "attention.head_count", layer, 0));
		widest = MAX(widest, (tensors->gated ? 3 : 1) * MAX(dense, used * expert));
	}
	shape->activations = widest + 4.0 * shape->embedding_length;
}

static void read_caches(struct gguf_shape *shape, const struct gguf_file *file,
                        const struct gguf_tensors *tensors, size_t layers)
{
	const struct window_rule *rule = find_window_rule(file);
	/* The last layers may use the KV of earlier ones, or serve only for speculation. */
	size_t uncached = (size_t)of_model(file, "attention.shared_kv_layers", 0) +
	                  of_model(file, "nextn_predict_layers", 0);
	size_t cached = uncached < layers ? layers - uncached : layers;
	double state_bytes = state_elements(file, shape) * sizeof(float);

	shape->window = of_model(file, "attention.sliding_window", rule->window);
	for (size_t layer = 0; layer < cached; layer++) {
		bool window = shape->window > 0 && has_window(file, rule, layer);

		if (tensors->layers[layer].recurrent)
			shape->state_bytes += state_bytes;
		if (tensors->layers[layer].recurrent && !tensors->layers[layer].attention)
			continue;
		if (window)
			shape->window_elements += kv_elements(file, shape, layer, true);
		else
			shape->full_elements += kv_elements(file, shape, layer, false);
	}
}

bool gguf_shape_read(struct gguf_shape *shape, const struct gguf_file *file,
                     const struct gguf_tensors *tensors, struct error *error)
{
	uint32_t layers = of_model(file, "block_count", 0);

	*shape = (struct gguf_shape){
		.embedding_length = of_model(file, "embedding_length", 0),
		.pooling = of_model(file, "pooling_type", 0),
		.weight_bytes = (double)tensors->bytes,
		.merges = (double)gguf_file_value(file, "tokenizer.ggml.merges").count,
	};
	if (layers == 0 || layers > GGUF_MAX_LAYERS)
		return fail(error, "its block_count is %u, and must be from 1 to %d", layers,
		            GGUF_MAX_LAYERS);
	read_widths(shape, file, tensors, layers);
	read_caches(shape, file, tensors, layers);
	return true;
}

#include "download/selection.h"
#include "../mentions.h"
#include "base/message.h"
#include "base/words.h"

#define QUANTS "README.md, m-Q4_K_M.gguf, m-UD-Q4_K_XL.gguf, m-Q8_0.gguf, m-BF16.gguf, m.f16.gguf"

static const struct remote_wants builtin = {.prefers_gguf = true, .needs_gguf = true};
static const struct remote_wants command = {0};

/* The names that are kept of a list; or the error. */
static const char *chosen(const char *list, const char *choice, struct remote_wants wants)
{
	static struct error result;
	Kvy__Remote *remote = remote_new(KVY__REMOTE__KIND__HUB);
	struct words names = {0}, kept = {0};

	words_add_list(&names, list);
	for (size_t i = 0; i < names.count; i++)
		remote_add_file(remote, names.items[i], 1);
	if (selection_apply(remote, choice, &wants, &result)) {
		for (size_t i = 0; i < remote->n_files; i++)
			words_add(&kept, xstrdup(remote->files[i]->name));
		char *text = words_join(kept.items, kept.count, ", ");
		error_format(&result, "%s", text);
		free(text);
	}
	words_finish(&kept);
	words_finish(&names);
	message_free(remote);
	return result.message;
}

Test(selection, a_quantization_is_a_whole_word_in_any_case)
{
	cr_assert_str_eq(chosen(QUANTS, NULL, builtin), "m-Q4_K_M.gguf");
	cr_assert_str_eq(chosen(QUANTS, "q8_0", builtin), "m-Q8_0.gguf");
	cr_assert_str_eq(chosen(QUANTS, "F16", builtin), "m.f16.gguf");
	cr_assert_str_eq(chosen(QUANTS, "Q4_K_XL", builtin), "m-UD-Q4_K_XL.gguf");
	cr_assert_str_eq(chosen(QUANTS, "m-BF16.gguf", command), "m-BF16.gguf");
	assert_mentions(chosen(QUANTS, "Q4_K", builtin), "Q4_K_M, UD-Q4_K_XL, Q8_0, BF16, f16");
	cr_assert_str_eq(chosen("m-UD-Q8_0.gguf, m-Q8_0.gguf", "Q8_0", builtin), "m-Q8_0.gguf");
}

Test(selection, the_only_model_needs_no_name_beside_its_helpers)
{
	cr_assert_str_eq(chosen("m-Q8_0.gguf, imatrix.gguf, m.imatrix.gguf, mtp-m-Q4_K_M.gguf",
	                        NULL, builtin),
	                 "m-Q8_0.gguf");
	assert_mentions(chosen("mmproj-F16.gguf, README.md", NULL, builtin), "none of its 2 files");
}

Test(selection, the_projector_is_the_nearest_unless_one_is_named)
{
	const char *list = "a/m.gguf, a/mmproj-F32.gguf, a/mmproj-Q8_0.gguf, b/mmproj-F16.gguf, "
			   "mmproj-BF16.gguf";
	struct remote_wants wants = builtin;

	cr_assert_str_eq(chosen(list, NULL, wants), "m.gguf, mmproj-Q8_0.gguf");
	wants.projector = "b/mmproj-F16.gguf";
	cr_assert_str_eq(chosen(list, NULL, wants), "m.gguf, mmproj-F16.gguf");
	wants.projector = "eyes.gguf";
	cr_assert_str_eq(chosen("m.gguf, eyes.gguf", NULL, wants), "m.gguf, eyes.gguf");
	assert_mentions(chosen(list, NULL, wants), "--mmproj");
	wants = (struct remote_wants){.no_projector = true};
	cr_assert_str_eq(chosen(list, NULL, wants), "m.gguf");
}

Test(selection, a_command_gets_the_best_format_of_each_folder)
{
	const char *mixed = "config.json, m.gguf, model.safetensors, consolidated.safetensors, "
			    "pytorch_model.bin, pytorch_model.bin.index.json, tf_model.h5, "
			    "2_Dense/pytorch_model.bin, original/m.pth, onnx/config.json";

	cr_assert_str_eq(chosen(mixed, NULL, command),
	                 "config.json, model.safetensors, 2_Dense/pytorch_model.bin");
	cr_assert_str_eq(chosen(mixed, NULL, builtin), "m.gguf");
	cr_assert_str_eq(chosen("params.json, consolidated.safetensors", NULL, command),
	                 "params.json, consolidated.safetensors");
	cr_assert_str_eq(chosen("config.json, onnx/model.onnx", NULL, command),
	                 "config.json, onnx/model.onnx");
	assert_mentions(chosen("model.safetensors", NULL, builtin), "convert_hf_to_gguf.py");
	assert_mentions(chosen("model.safetensors", "Q8_0", command), "leave that out");
}

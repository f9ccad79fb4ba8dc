#include "llama/gguf_directory.h"
#include "base/file.h"
#include "files.h"

#include <criterion/criterion.h>
#include <unistd.h>

TestSuite(gguf_directory, .init = scratch_enter, .fini = scratch_leave);

static void expect_model(const char *directory, const char *path)
{
	struct gguf_model *model = gguf_model_open(directory, &error);

	cr_assert(model, "%s", error.message);
	cr_assert_str_eq(model->path, path);
	gguf_model_close(model);
}

Test(gguf_directory, finds_the_first_shard_among_companions)
{
	cr_assert(directory_create("q4", &error));
	write_model("q4/Modèle-00001-of-00002.GGUF", "llama", "split.count=2");
	write_gguf("q4/Modèle-00002-of-00002.GGUF", "llama", "split.no=1");
	write_text("mmproj-f16.gguf", "GGUF");
	write_text("._finder.gguf", "");
	write_text("model.safetensors", "");
	expect_model(".", "./q4/Modèle-00001-of-00002.GGUF");
}

Test(gguf_directory, tells_companions_by_their_metadata)
{
	write_model("mmproj-lookalike.gguf", "llama", "");
	write_gguf("a.gguf", "clip", "");
	write_gguf("a2.gguf", "llama", "general.type=mmproj");
	write_gguf("b.gguf", "llama", "general.type=adapter");
	write_gguf("c.gguf", "none", "general.type=imatrix");
	write_gguf("d.gguf", "llama", "split.no=1");
	write_model("e.gguf", "gemma4-assistant", "");
	write_model("f.gguf", "qwen35", ".nextn_predict_layers=1 blk.1.attn_q.weight");
	cr_assert(directory_create(".cache", &error));
	write_model(".cache/old.gguf", "llama", "");
	expect_model("./", "./mmproj-lookalike.gguf");
}

Test(gguf_directory, takes_a_model_that_has_prediction_layers_too)
{
	write_model("m.gguf", "qwen35", ".nextn_predict_layers=1 blk.0.attn_q.weight");
	expect_model(".", "./m.gguf");
}

Test(gguf_directory, follows_links_and_survives_a_loop)
{
	cr_assert(directory_create("snapshot", &error));
	write_model("blob", "llama", "");
	cr_assert(symlink("../blob", "snapshot/m.gguf") == 0 && symlink(".", "snapshot/self") == 0);
	expect_model("snapshot", "snapshot/m.gguf");
	cr_assert_eq(unlink("blob"), 0);
	expect_refusal("snapshot", "snapshot/m.gguf: No such file");
}

Test(gguf_directory, refuses_to_choose_between_models)
{
	cr_assert(directory_create("pet/big", &error));
	write_model("pet/q4.gguf", "llama", "");
	write_model("pet/big/q8.gguf", "llama", "");
	expect_refusal("pet", "more than one model (big/q8.gguf, q4.gguf): name one file");
	expect_refusal("pet/", "more than one model (big/q8.gguf, q4.gguf): name one file");
}

Test(gguf_directory, says_what_is_there_in_place_of_a_gguf)
{
	expect_refusal(".", "holds no .gguf");
	write_text("pytorch_model-00001-of-00002.bin", "PK");
	expect_refusal(".", "holds PyTorch weights");
	write_text("model.safetensors", "{}");
	expect_refusal(".", "holds safetensors");
	expect_message("`kvyard model add NAME '.' --exec 'vllm serve {path} ");
	expect_message("`convert_hf_to_gguf.py '.' --outfile model.gguf`");
	write_text("pointer.gguf", "version 1");
	expect_refusal(".", "pointer.gguf is not a GGUF");
}

Test(gguf_directory, limits_the_files_that_it_examines)
{
	for (int i = 0; i <= GGUF_MAX_DIRECTORY_FILES; i++) {
		char *name = xformat("%d.gguf", i);

		write_gguf(name, "clip", "");
		free(name);
	}
	expect_refusal(".", "more than 256 .gguf files");
}

static void expect_projector(const char *path)
{
	char *found = gguf_find_projector(model_of("llama", ""));

	cr_assert_str_eq(found ? found : "none", path);
	free(found);
}

Test(gguf_directory, finds_only_a_projector_that_fits_beside_the_model)
{
	cr_assert(directory_create("other", &error));
	write_gguf("other/mmproj.gguf", "clip", "v.0");
	write_gguf("hollow.gguf", "clip", "");
	write_gguf("wide.gguf", "clip", "clip.vision.projection_dim=4096 v.0");
	write_gguf("loud.gguf", "clip", "clip.audio.projection_dim=4096 v.0");
	expect_projector("none");
	write_gguf("eyes.gguf", "clip", "clip.vision.projection_dim=128 v.0");
	expect_projector("./eyes.gguf");
}

Test(gguf_directory, chooses_between_precisions_but_not_between_projectors)
{
	write_gguf("a-f32.gguf", "clip", "general.name=pet v.0 v.1");
	write_gguf("b-f16.gguf", "clip", "general.name=pet v.0");
	write_gguf("c-bf16.gguf", "clip", "general.name=pet v.0");
	expect_projector("./b-f16.gguf");
	write_gguf("d.gguf", "clip", "general.name=cat v.0");
	expect_projector("none");
}

#include "engine/weights.h"
#include "base/file.h"

#include <criterion/criterion.h>
#include <string.h>
#include <unistd.h>

static char directory[] = "/tmp/kvyard-weights-XXXXXX";
static struct error error;

static void enter(void)
{
	cr_assert(mkdtemp(directory) && chdir(directory) == 0);
}

static void leave(void)
{
	directory_remove(directory);
}

TestSuite(weights, .init = enter, .fini = leave);

static void add(const char *name, const char *content)
{
	cr_assert(file_replace(name, content, strlen(content), &error), "%s", error.message);
}

static void expect_refusal(const char *path, const char *words)
{
	cr_assert_null(weights_locate(path, &error));
	cr_assert(strstr(error.message, words), "%s", error.message);
}

Test(weights, finds_the_first_shard_among_companions)
{
	cr_assert(directory_create("q4", &error));
	add("q4/Modèle-00002-of-00002.GGUF", "GGUF");
	add("q4/Modèle-00001-of-00002.GGUF", "GGUF");
	add("mmproj-f16.gguf", "GGUF");
	add("._finder.gguf", "");
	add("model.safetensors", "");
	char *path = weights_locate(".", &error);
	cr_assert_str_eq(path, "./q4/Modèle-00001-of-00002.GGUF");
	free(path);
}

Test(weights, refuses_to_choose_between_models)
{
	add("q4.gguf", "GGUF");
	add("q8.gguf", "GGUF");
	expect_refusal(".", "more than one model");
}

Test(weights, says_what_is_there_in_place_of_a_gguf)
{
	expect_refusal(".", "holds no .gguf");
	add("model.safetensors", "{}");
	expect_refusal(".", "holds safetensors");
	expect_refusal("model.safetensors", "is safetensors");
	add("pointer.gguf", "version 1");
	expect_refusal(".", "pointer.gguf is not a GGUF");
}

#include "files.h"
#include "base/file.h"
#include "base/words.h"

#include <criterion/criterion.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
	TYPE_U32 = 4,
	TYPE_TEXT = 8,
	TYPE_ARRAY = 9
};

struct error error;

static char directory[] = "/tmp/kvyard-llama-XXXXXX";
static struct gguf_model *last_model;

void scratch_enter(void)
{
	cr_assert(mkdtemp(directory) && chdir(directory) == 0);
}

void scratch_leave(void)
{
	gguf_model_close(last_model);
	directory_remove(directory);
}

void write_text(const char *path, const char *text)
{
	cr_assert(file_replace(path, text, strlen(text), &error), "%s", error.message);
}

static void put_number(FILE *out, uint64_t number, size_t size)
{
	for (size_t i = 0; i < size; i++)
		fputc((uint8_t)(number >> 8 * i), out);
}

static void put_text(FILE *out, const char *text)
{
	put_number(out, strlen(text), 8);
	fputs(text, out);
}

static void put_value(FILE *out, const char *value)
{
	bool numeric = isdigit((unsigned char)*value), array = strchr(value, ',');
	struct words items = {0};

	words_add_list(&items, value);
	if (array)
		put_number(out, TYPE_ARRAY, 4);
	put_number(out, numeric ? TYPE_U32 : TYPE_TEXT, 4);
	if (array)
		put_number(out, items.count, 8);
	for (size_t i = 0; i < items.count; i++) {
		if (numeric)
			put_number(out, strtoul(items.items[i], NULL, 10), 4);
		else
			put_text(out, items.items[i]);
	}
	words_finish(&items);
}

static void put_tensor(FILE *out, const char *name, size_t index)
{
	put_text(out, name);
	put_number(out, 1, 4); /* dimensions */
	put_number(out, TENSOR_BYTES / sizeof(float), 8);
	put_number(out, 0, 4); /* f32 */
	put_number(out, index * TENSOR_BYTES, 8);
}

static void put_file(FILE *out, const struct words *keys, const struct words *values,
                     const struct words *tensors)
{
	fputs("GGUF", out);
	put_number(out, 3, 4);
	put_number(out, tensors->count, 8);
	put_number(out, keys->count, 8);
	for (size_t i = 0; i < keys->count; i++) {
		put_text(out, keys->items[i]);
		put_value(out, values->items[i]);
	}
	for (size_t i = 0; i < tensors->count; i++)
		put_tensor(out, tensors->items[i], i);
	for (size_t left = (-ftell(out) & 31) + tensors->count * TENSOR_BYTES; left > 0; left--)
		fputc(1, out);
}

void write_gguf(const char *path, const char *architecture, const char *description)
{
	char *text = xformat("general.architecture=%s %s", architecture, description);
	struct words keys = {0}, values = {0}, tensors = {0};
	FILE *out = fopen(path, "we");

	cr_assert(out);
	for (char *rest = text, *word; (word = strtok_r(rest, " ", &rest));) {
		const char *name = strsep(&word, "=");
		char *key = xformat("%s%s", *name == '.' ? architecture : "", name);

		if (!word) {
			words_add(&tensors, xstrdup(name));
		} else if (!words_contain(keys.items, keys.count, key)) {
			words_add(&keys, xstrdup(key));
			words_add(&values, xstrdup(word));
		}
		free(key);
	}
	put_file(out, &keys, &values, &tensors);
	fclose(out);
	words_finish(&keys);
	words_finish(&values);
	words_finish(&tensors);
	free(text);
}

void write_model(const char *path, const char *architecture, const char *description)
{
	char *whole = xformat("%s .context_length=131072 .block_count=2 .embedding_length=128 "
	                      ".feed_forward_length=128 .attention.head_count=2 "
	                      ".attention.head_count_kv=1 tokenizer.ggml.model=llama "
	                      "tokenizer.ggml.tokens=<unk>,<s>,é,<tool> "
	                      "tokenizer.ggml.token_type=2,3,1,4 token_embd.weight",
	                      description);

	write_gguf(path, architecture, whole);
	free(whole);
}

const struct gguf_model *model_of(const char *architecture, const char *description)
{
	write_model("model.gguf", architecture, description);
	gguf_model_close(last_model);
	last_model = gguf_model_open("model.gguf", &error);
	cr_assert(last_model, "%s", error.message);
	return last_model;
}

void expect_message(const char *words)
{
	cr_assert(strstr(error.message, words), "'%s' lacks '%s'", error.message, words);
}

void expect_refusal(const char *path, const char *words)
{
	cr_assert_null(gguf_model_open(path, &error), "no refusal with '%s'", words);
	expect_message(words);
}

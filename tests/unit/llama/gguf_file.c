#include "llama/gguf_file.h"
#include "base/file.h"
#include "files.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Offsets in a file whose first key is general.architecture. */
#define VERSION_AT 4
#define TENSOR_COUNT_AT 8
#define KEY_COUNT_AT 16
#define FIRST_KEY_AT 24
#define FIRST_TYPE_AT 52

TestSuite(gguf_file, .init = scratch_enter, .fini = scratch_leave);

static off_t size_of(const char *path)
{
	struct stat status;

	cr_assert_eq(stat(path, &status), 0);
	return status.st_size;
}

static void patch(off_t at, uint64_t number, size_t size)
{
	int fd = open("m.gguf", O_WRONLY | O_CLOEXEC);

	cr_assert_eq(pwrite(fd, &number, size, at), (ssize_t)size);
	close(fd);
}

static void write_patched(off_t at, uint64_t number, size_t size)
{
	write_model("m.gguf", "llama", "");
	patch(at, number, size);
}

Test(gguf_file, refuses_a_file_that_is_cut_anywhere)
{
	write_model("m.gguf", "llama", "");
	for (off_t size = size_of("m.gguf") - 1; size >= 0; size--) {
		cr_assert_eq(truncate("m.gguf", size), 0);
		expect_refusal("m.gguf", size < 4 ? "not a GGUF" : "not within the file bounds");
	}
}

#define EXPECT_FILE(bytes, words) expect_file(bytes, sizeof(bytes) - 1, words)

static void expect_file(const char *bytes, size_t size, const char *words)
{
	cr_assert(file_replace("m.gguf", bytes, size, &error));
	expect_refusal("m.gguf", words);
}

Test(gguf_file, says_what_a_file_is_by_its_content)
{
	char block[512] = "";

	EXPECT_FILE("", "m.gguf is not a GGUF file: it is empty");
	EXPECT_FILE("\xef\xbb\xbf\r\n<!DOCTYPE html>", "a web page");
	EXPECT_FILE("{\"error\": \"Invalid username or password.\"}", "it is JSON");
	EXPECT_FILE("version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
	EXPECT_FILE("\x1f\x8b", "gzip");
	EXPECT_FILE("\xfd"
	            "7zXZ\0",
	            "xz");
	EXPECT_FILE("PK\3\4", "zip archive");
	EXPECT_FILE("tjgg\3\0\0\0", "before GGUF");
	EXPECT_FILE("<\0\0\0\0\0\0\0{\"a\"", "m.gguf is safetensors");
	expect_message("`kvyard model add NAME '.' --exec ");
	expect_file(block, sizeof(block), "starts with zeros");
	memcpy(block + 257, "ustar", sizeof("ustar"));
	expect_file(block, sizeof(block), "tar archive");
	EXPECT_FILE("weights", "");
	cr_assert_str_eq(error.message, "m.gguf is not a GGUF file");
}

/* The tensors are those of the description, and then token_embd.weight. */
static void write_zeros(const char *tensors, size_t total, size_t first, size_t count)
{
	write_model("m.gguf", "llama", tensors);
	off_t start = size_of("m.gguf") - (off_t)((total + 1 - first) * TENSOR_BYTES);

	for (size_t at = 0; at < count * TENSOR_BYTES; at += 8)
		patch(start + (off_t)at, 0, 8);
}

Test(gguf_file, tells_an_unwritten_part_from_weights_that_are_zero)
{
	const char *tensors = "blk.0.ffn_down.weight blk.0.ffn_norm.bias blk.0.ffn_norm.weight";
	const size_t harmless[][2] = {{0, 2}, {2, 2}};

	write_zeros(tensors, 3, 0, 3);
	expect_refusal("m.gguf", "only zeros at the tensor blk.0.ffn_norm.weight");
	for (size_t i = 0; i < COUNT_OF(harmless); i++) {
		write_zeros(tensors, 3, harmless[i][0], harmless[i][1]);
		struct gguf_model *model = gguf_model_open("m.gguf", &error);

		cr_assert(model, "%s", error.message);
		gguf_model_close(model);
	}
}

Test(gguf_file, reads_versions_2_and_3_only)
{
	write_patched(VERSION_AT, 2, 4);
	struct gguf_model *model = gguf_model_open("m.gguf", &error);

	cr_assert(model);
	gguf_model_close(model);
	write_patched(VERSION_AT, 1, 4);
	expect_refusal("m.gguf", "version 2 or 3");
	write_patched(VERSION_AT, 3 << 24, 4);
	expect_refusal("m.gguf", "little-endian");
}

Test(gguf_file, believes_no_count_or_length)
{
	write_patched(TENSOR_COUNT_AT, 1ULL << 40, 8);
	expect_refusal("m.gguf", "limits are 131072 and 16384");
	write_patched(KEY_COUNT_AT, UINT64_MAX, 8);
	expect_refusal("m.gguf", "limits are 131072 and 16384");
	write_patched(FIRST_KEY_AT, UINT64_MAX - 8, 8);
	expect_refusal("m.gguf", "not within the file bounds");
	write_patched(FIRST_TYPE_AT, 13, 4);
	expect_refusal("m.gguf", "unknown type");
	write_model("m.gguf", "llama", "general.alignment=0");
	expect_refusal("m.gguf", "alignment");
}

Test(gguf_file, limits_the_header_of_a_large_file)
{
	write_patched(FIRST_KEY_AT, GIB / 2, 8);
	cr_assert_eq(truncate("m.gguf", GIB), 0);
	expect_refusal("m.gguf", "is larger than 128");
}

Test(gguf_file, reads_a_header_of_many_reads)
{
	char *description = xformat("tokenizer.chat_template=x%0*d", 300000, 0);
	const struct gguf_model *model = model_of("llama", description);

	cr_assert_eq(gguf_file_text(model->file, "tokenizer.chat_template").size, 300001);
	cr_assert_eq(model->token_count, 4);
	free(description);
}

Test(gguf_file, opens_only_regular_files)
{
	expect_refusal("absent.gguf", "cannot open absent.gguf: No such file or directory");
	cr_assert_eq(mkfifo("pipe.gguf", 0600), 0);
	expect_refusal("pipe.gguf", "not a regular file");
}

Test(gguf_file, takes_a_whole_float_for_a_count_but_no_negative_number)
{
	const uint32_t signed_type = 5, float_type = 6;
	struct gguf_value fifteen = {.type = float_type, .count = 1, .data = "\x00\x00\x70\x41"};
	struct gguf_value minus_one = {.type = signed_type, .count = 1, .data = "\xff\xff\xff\xff"};

	cr_assert_eq(gguf_value_number(fifteen, 3, 0), 15);
	cr_assert_eq(gguf_value_number(minus_one, 0, 7), 7);
}

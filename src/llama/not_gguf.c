#include "llama/not_gguf.h"

#include <ctype.h>
#include <libgen.h>
#include <string.h>

#define VLLM_COMMAND                                                                               \
	"vllm serve {path} --host 127.0.0.1 --port {port} --served-model-name {name} "             \
	"--enable-prompt-tokens-details"
#define OLD_FORMAT "it is in one of llama.cpp's formats from before GGUF; get the model as a GGUF"

static const struct {
	size_t offset;
	const char *magic;
	const char *explanation;
} signatures[] = {
	{0, "version https://git-lfs", "it is a Git LFS pointer; run 'git lfs pull'"},
	{0, "\x1f\x8b", "it is compressed with gzip; unpack it"},
	{0, "\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it"},
	{0, "\3757zXZ", "it is compressed with xz; unpack it"},
	{0, "BZh", "it is compressed with bzip2; unpack it"},
	{0, "7z\xbc\xaf", "it is a 7z archive; unpack it"},
	{0, "PK\3\4", "it is a zip archive or a PyTorch checkpoint; unpack or convert it"},
	{257, "ustar", "it is a tar archive; unpack it"},
	{0, "lmgg", OLD_FORMAT},
	{0, "fmgg", OLD_FORMAT},
	{0, "tjgg", OLD_FORMAT},
};

/* The length of a JSON header in 8 bytes, and then that header. */
static bool is_safetensors(const char *start, size_t size)
{
	return size > 8 && memcmp(start + 4, "\0\0\0\0{", 5) == 0;
}

static int first_visible(const char *start, size_t size)
{
	size_t at = size >= 3 && memcmp(start, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;

	while (at < size && isspace((unsigned char)start[at]))
		at++;
	return at < size ? (unsigned char)start[at] : 0;
}

static const char *identify(const char *start, size_t size)
{
	if (size == 0)
		return "it is empty; download it again";
	for (size_t i = 0; i < COUNT_OF(signatures); i++) {
		size_t offset = signatures[i].offset, length = strlen(signatures[i].magic);

		if (offset + length <= size &&
		    memcmp(start + offset, signatures[i].magic, length) == 0)
			return signatures[i].explanation;
	}
	if (first_visible(start, size) == '<')
		return "it is a web page; check the URL and the token of its download";
	if (first_visible(start, size) == '{')
		return "it is JSON, such as a model's settings or a server's error";
	if (*start == 0 && memcmp(start, start + 1, size - 1) == 0)
		return "it starts with zeros, as an unfinished download does; download it again";
	return NULL;
}

static void explain_format(const char *path, const char *verb, const char *format,
                           const char *directory, struct error *error)
{
	error_format(error,
	             "%.400s %s %s, and the built-in engine reads only GGUF. Serve it with "
	             "`kvyard model add NAME '%.400s' --exec '" VLLM_COMMAND
	             "'`, or convert it with "
	             "llama.cpp's `convert_hf_to_gguf.py '%.400s' --outfile model.gguf`",
	             path, verb, format, directory, directory);
}

void not_gguf_explain_file(const char *path, const char *start, size_t size, struct error *error)
{
	if (is_safetensors(start, size)) {
		char *copy = xstrdup(path);

		explain_format(path, "is", "safetensors", dirname(copy), error);
		free(copy);
		return;
	}
	const char *explanation = identify(start, size);

	error_format(error, "%s is not a GGUF file%s%s", path, explanation ? ": " : "",
	             explanation ? explanation : "");
}

void not_gguf_explain_directory(const char *path, const char *format, struct error *error)
{
	explain_format(path, "holds", format, path, error);
}

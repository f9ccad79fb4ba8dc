/*
 * Bytes from a Redis client. Where they are cut, and whether values are handed over, must not
 * change the commands; and those must come back the same from their own encoding.
 */
#include "fuzz.h"
#include "worker/resp/parser.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

struct transcript {
	char *bytes;
	size_t size;
	const char *error;
};

static void encode(FILE *out, const struct resp_command *command, const char *value, size_t size)
{
	assert(command->count > 0 && command->count <= MAX_ARGUMENTS);
	fprintf(out, "*%zu\r\n", command->count);
	for (size_t i = 0; i < command->count; i++) {
		bool handed_over = value && i == SET_VALUE_INDEX;
		size_t length = handed_over ? size : command->arguments[i].size;

		assert(command_text(command, i)[command->arguments[i].size] == '\0');
		command_number(command, i, &(uint64_t){0});
		fprintf(out, "$%zu\r\n", length);
		fwrite(handed_over ? value : command_text(command, i), 1, length, out);
		fputs("\r\n", out);
	}
}

static struct transcript parse(const char *bytes, size_t size, size_t piece, bool keeps_values)
{
	struct resp_parser parser = {.keeps_values = keeps_values};
	struct transcript transcript = {0};
	FILE *out = open_memstream(&transcript.bytes, &transcript.size);
	const char *value = NULL;

	for (size_t at = 0, used, value_size = 0; at < size && !parser.error;) {
		enum parsed parsed = parser_feed(&parser, bytes + at, MIN(piece, size - at), &used);

		at += used;
		assert(at <= size && (parsed == PARSED_ERROR) == !!parser.error);
		assert(command_footprint(&parser.command) <= 1024 + 20 * at);
		if (parsed == PARSED_VALUE) {
			assert(!keeps_values && !value && parser.left <= MAX_VALUE_BYTES);
			value = bytes + at;
			at += value_size = parser.left;
		} else if (parsed == PARSED_COMMAND) {
			encode(out, &parser.command, value, value_size);
			value = NULL;
		}
	}
	fclose(out);
	command_finish(&parser.command);
	transcript.error = parser.error;
	return transcript;
}

static void expect_same(struct transcript expected, struct transcript got, const char *error)
{
	assert(got.size == expected.size && memcmp(got.bytes, expected.bytes, got.size) == 0);
	assert(got.error == error);
	free(got.bytes);
}

/* No mutation would grow an input to the limits, so the first byte 0xff stands for many. */
static char *inflate(const uint8_t *data, size_t *size)
{
	const uint8_t *mark = memchr(data, 0xff, *size);
	size_t before = mark ? (size_t)(mark - data) : *size;
	size_t added = !mark ? 0 : data[0] == '*' ? SMALL_VALUE_BYTES : MAX_ARGUMENT_BYTES - 16;
	char *bytes = xmalloc(*size + added);

	memcpy(bytes, data, before);
	memset(bytes + before, 'x', added);
	memcpy(bytes + before + added, data + before, *size - before);
	*size += added;
	return bytes;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < 2)
		return 0;
	size_t piece = 1 + data[--size];
	char *bytes = inflate(data, &size);
	struct transcript whole = parse(bytes, size, SIZE_MAX, true);

	expect_same(whole, parse(bytes, size, piece, false), whole.error);
	expect_same(whole, parse(whole.bytes, whole.size, SIZE_MAX, false), NULL);
	free(whole.bytes);
	free(bytes);
	return 0;
}

/* The header of one GGUF file, of version 2 or 3, with every size checked. */
#pragma once

#include "base/error.h"

#define GGUF_MAX_HEADER_BYTES (128 * MIB)
#define GGUF_MAX_KEYS 16384
#define GGUF_MAX_TENSORS 131072 /* of one file */
#define GGUF_MAX_NAME 255       /* bytes of a tensor's name, or of a key that is looked up */

/* It points into the header, and is not terminated. */
struct gguf_text {
	const char *bytes;
	size_t size;
};

/* A scalar is an array of one, and a missing value an array of none. */
struct gguf_value {
	uint32_t type;
	bool is_array;
	size_t count;
	const char *data;
};

struct gguf_tensor {
	char name[GGUF_MAX_NAME + 1];
	uint64_t columns, rows;
};

/* Only of a regular file. Its tensors' data is neither read nor checked. */
struct gguf_file *gguf_file_open(const char *path, struct error *error);
void gguf_file_close(struct gguf_file *file); /* safe on NULL */

/* That the file is long enough for its tensors, and that no layer was left as zeros. */
bool gguf_file_check_data(const struct gguf_file *file, struct error *error);
uint64_t gguf_file_data_bytes(const struct gguf_file *file);
size_t gguf_file_tensor_count(const struct gguf_file *file);
struct gguf_tensor gguf_file_tensor(const struct gguf_file *file, size_t index);

struct gguf_value gguf_file_value(const struct gguf_file *file, const char *key);
/* Of a key that follows the architecture's name and a dot. */
struct gguf_value gguf_file_parameter(const struct gguf_file *file, const char *name);
/* Empty when the value is not a text. */
struct gguf_text gguf_file_text(const struct gguf_file *file, const char *key);
/* Whether the value is a text that the fnmatch() pattern matches. */
bool gguf_file_text_is(const struct gguf_file *file, const char *key, const char *pattern);

/* A scalar answers for every index. The fallback stands for what is not a number in 0 to 2^32-1. */
uint32_t gguf_value_number(struct gguf_value value, size_t index, uint32_t fallback);
/* Takes the first text off the value. False when there is none. */
bool gguf_value_take_text(struct gguf_value *value, struct gguf_text *text);

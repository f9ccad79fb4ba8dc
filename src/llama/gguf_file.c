#include "llama/gguf_file.h"
#include "base/text.h"
#include "base/units.h"
#include "llama/not_gguf.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define FIRST_READ (64 * KIB)
#define ZEROS_SAMPLE 4096 /* bytes on each side of where a norm starts */
#define MAX_DIMENSIONS 4
#define DEFAULT_ALIGNMENT 32

enum value_type {
	TYPE_U8,
	TYPE_I8,
	TYPE_U16,
	TYPE_I16,
	TYPE_U32,
	TYPE_I32,
	TYPE_F32,
	TYPE_BOOL,
	TYPE_TEXT,
	TYPE_ARRAY,
	TYPE_U64,
	TYPE_I64,
	TYPE_F64,
	TYPE_COUNT
};

/* Of a text, this is the size of its length. */
static const uint8_t value_sizes[TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

/* By ggml's number for the type of a tensor. */
static const struct {
	uint16_t elements, bytes;
} blocks[] = {
	[0] = {1, 4},      [1] = {1, 2},      [2] = {32, 18},    [3] = {32, 20},
	[6] = {32, 22},    [7] = {32, 24},    [8] = {32, 34},    [10] = {256, 84},
	[11] = {256, 110}, [12] = {256, 144}, [13] = {256, 176}, [14] = {256, 210},
	[15] = {256, 292}, [16] = {256, 66},  [17] = {256, 74},  [18] = {256, 98},
	[19] = {256, 50},  [20] = {32, 18},   [21] = {256, 110}, [22] = {256, 82},
	[23] = {256, 136}, [24] = {1, 1},     [25] = {1, 2},     [26] = {1, 4},
	[27] = {1, 8},     [28] = {1, 8},     [29] = {256, 56},  [30] = {1, 2},
	[34] = {256, 54},  [35] = {256, 66},  [39] = {32, 17},   [40] = {64, 36},
	[41] = {128, 18},  [42] = {64, 18},
};

/* A part of the header, which moves while it is read. */
struct gguf_span {
	size_t start, size;
};

struct entry {
	struct gguf_span key;
	uint32_t type;
	bool is_array;
	size_t count, start;
};

struct tensor {
	struct gguf_span name;
	uint64_t columns, rows;
	uint64_t start, end; /* from the start of the data; end is UINT64_MAX when it overflows */
};

struct gguf_file {
	char *path;
	uint64_t size, data_start;
	char *header;
	struct entry *entries;
	size_t entry_count;
	struct tensor *tensors;
	size_t tensor_count;
};

struct gguf_reader {
	struct gguf_file *file;
	int fd;
	size_t at, loaded;
	struct error *error;
};

static uint64_t little_endian(const char *bytes, size_t size)
{
	uint64_t number = 0;

	while (size-- > 0)
		number = number << 8 | (uint8_t)bytes[size];
	return number;
}

static bool fail_damaged(struct gguf_reader *reader, const char *cause)
{
	return fail(reader->error, "%s is cut short or damaged: %s; copy it again",
	            reader->file->path, cause);
}

/* Makes the file's first bytes available, and reads ahead. */
static bool load(struct gguf_reader *reader, size_t needed)
{
	struct gguf_file *file = reader->file;
	size_t wanted = MAX(needed, MAX(2 * reader->loaded, FIRST_READ));

	wanted = MIN(wanted, MIN(file->size, GGUF_MAX_HEADER_BYTES));
	file->header = xreallocarray(file->header, wanted, 1);
	while (reader->loaded < wanted) {
		ssize_t got = pread(reader->fd, file->header + reader->loaded,
		                    wanted - reader->loaded, (off_t)reader->loaded);

		if (got < 0 && errno != EINTR)
			return fail(reader->error, "cannot read %s: %m", file->path);
		if (got == 0)
			return fail_damaged(reader, "it shrank while it was read");
		reader->loaded += MAX(got, 0);
	}
	return true;
}

static bool skip(struct gguf_reader *reader, uint64_t count, size_t size)
{
	if (count > (reader->file->size - reader->at) / size)
		return fail_damaged(reader, "its header is not within the file bounds");
	if (count * size > GGUF_MAX_HEADER_BYTES - reader->at)
		return fail(reader->error, "the header of %s is larger than %s", reader->file->path,
		            format_size(GGUF_MAX_HEADER_BYTES).text);
	reader->at += count * size;
	return reader->at <= reader->loaded || load(reader, reader->at);
}

static bool read_number(struct gguf_reader *reader, size_t size, uint64_t *number)
{
	if (!skip(reader, 1, size))
		return false;
	*number = little_endian(reader->file->header + reader->at - size, size);
	return true;
}

static bool read_text(struct gguf_reader *reader, struct gguf_span *text)
{
	uint64_t size;

	if (!read_number(reader, 8, &size))
		return false;
	*text = (struct gguf_span){reader->at, size};
	return skip(reader, size, 1);
}

static bool read_entry(struct gguf_reader *reader, struct entry *entry)
{
	uint64_t type, count = 1;
	struct gguf_span text;

	if (!read_text(reader, &entry->key) || !read_number(reader, 4, &type))
		return false;
	entry->is_array = type == TYPE_ARRAY;
	if (entry->is_array && !(read_number(reader, 4, &type) && read_number(reader, 8, &count)))
		return false;
	if (type >= TYPE_COUNT || type == TYPE_ARRAY)
		return fail_damaged(reader, "a value has an unknown type");
	entry->type = type;
	entry->count = count;
	entry->start = reader->at;
	if (type != TYPE_TEXT)
		return skip(reader, count, value_sizes[type]);
	for (; count > 0; count--)
		if (!read_text(reader, &text))
			return false;
	return true;
}

/* A newer llama-server may know a type that we do not: it takes at least a bit an element. */
static uint64_t tensor_end(const struct tensor *tensor, uint64_t type, uint64_t offset)
{
	bool known = type < COUNT_OF(blocks) && blocks[type].elements;
	uint64_t row_blocks = tensor->columns / (known ? blocks[type].elements : 8);
	uint64_t end;

	if (__builtin_mul_overflow(row_blocks, known ? blocks[type].bytes : 1, &end) ||
	    __builtin_mul_overflow(end, tensor->rows, &end) ||
	    __builtin_add_overflow(end, offset, &end))
		return UINT64_MAX;
	return end;
}

static bool read_tensor(struct gguf_reader *reader, struct tensor *tensor)
{
	uint64_t dimensions, size, type, offset;

	if (!read_text(reader, &tensor->name) || !read_number(reader, 4, &dimensions))
		return false;
	if (tensor->name.size > GGUF_MAX_NAME || dimensions > MAX_DIMENSIONS)
		return fail_damaged(reader, "a tensor has too long a name or too many dimensions");
	tensor->columns = tensor->rows = 1;
	for (size_t i = 0; i < dimensions; i++) {
		if (!read_number(reader, 8, &size))
			return false;
		if (i == 0)
			tensor->columns = size;
		else if (__builtin_mul_overflow(tensor->rows, size, &tensor->rows))
			tensor->rows = UINT64_MAX;
	}
	if (!read_number(reader, 4, &type) || !read_number(reader, 8, &offset))
		return false;
	tensor->start = offset;
	tensor->end = tensor_end(tensor, type, offset);
	return true;
}

static bool read_preamble(struct gguf_reader *reader)
{
	struct gguf_file *file = reader->file;
	uint64_t version, tensors, keys;

	if (file->size > 0 && !load(reader, 0))
		return false;
	if (file->size < 4 || memcmp(file->header, "GGUF", 4) != 0) {
		not_gguf_explain_file(file->path, file->header, reader->loaded, reader->error);
		return false;
	}
	reader->at = 4;
	if (!read_number(reader, 4, &version))
		return false;
	if (version != 2 && version != 3)
		return fail(reader->error,
		            "%s is not a little-endian GGUF of version 2 or 3; convert it again",
		            file->path);
	if (!read_number(reader, 8, &tensors) || !read_number(reader, 8, &keys))
		return false;
	if (tensors > GGUF_MAX_TENSORS || keys > GGUF_MAX_KEYS)
		return fail(reader->error,
		            "%s has %" PRIu64 " tensors and %" PRIu64
		            " keys, and the limits are %d and %d",
		            file->path, tensors, keys, GGUF_MAX_TENSORS, GGUF_MAX_KEYS);
	file->tensor_count = tensors;
	file->entry_count = keys;
	return true;
}

static bool read_header(struct gguf_reader *reader)
{
	struct gguf_file *file = reader->file;

	if (!read_preamble(reader))
		return false;
	file->entries = xcalloc(file->entry_count + 1, sizeof(*file->entries));
	for (size_t i = 0; i < file->entry_count; i++)
		if (!read_entry(reader, &file->entries[i]))
			return false;
	file->tensors = xcalloc(file->tensor_count + 1, sizeof(*file->tensors));
	for (size_t i = 0; i < file->tensor_count; i++)
		if (!read_tensor(reader, &file->tensors[i]))
			return false;

	uint64_t alignment =
		gguf_value_number(gguf_file_value(file, "general.alignment"), 0, DEFAULT_ALIGNMENT);

	if (alignment == 0 || !powerof2(alignment))
		return fail_damaged(reader, "its alignment is not a power of two");
	file->data_start = roundup(reader->at, alignment);
	return true;
}

/* Opening a device can have effects, and opening a pipe can wait for ever. */
static bool open_regular(struct gguf_reader *reader)
{
	const char *path = reader->file->path;
	struct stat status;

	if (stat(path, &status) != 0)
		return fail(reader->error, "cannot open %s: %m", path);
	if (!S_ISREG(status.st_mode))
		return fail(reader->error, "%s is not a regular file", path);
	reader->file->size = status.st_size;
	reader->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	return reader->fd >= 0 || fail(reader->error, "cannot open %s: %m", path);
}

struct gguf_file *gguf_file_open(const char *path, struct error *error)
{
	struct gguf_file *file = xcalloc(1, sizeof(*file));
	struct gguf_reader reader = {.file = file, .fd = -1, .error = error};

	file->path = xstrdup(path);
	bool valid = open_regular(&reader) && read_header(&reader);
	if (reader.fd >= 0)
		close(reader.fd);
	if (valid)
		return file;
	gguf_file_close(file);
	return NULL;
}

void gguf_file_close(struct gguf_file *file)
{
	if (!file)
		return;
	free(file->path);
	free(file->header);
	free(file->entries);
	free(file->tensors);
	free(file);
}

uint64_t gguf_file_data_bytes(const struct gguf_file *file)
{
	return file->size - MIN(file->size, file->data_start);
}

static struct gguf_tensor printable_tensor(const struct gguf_file *file, size_t index)
{
	struct gguf_tensor tensor = gguf_file_tensor(file, index);

	text_make_printable(tensor.name);
	text_make_utf8(tensor.name);
	return tensor;
}

static bool check_bounds(const struct gguf_file *file, struct error *error)
{
	for (size_t i = 0; i < file->tensor_count; i++) {
		if (file->tensors[i].end <= gguf_file_data_bytes(file))
			continue;
		struct gguf_tensor tensor = printable_tensor(file, i);

		return fail(error,
		            "%s is cut short or damaged: the tensor %s is not within the file "
		            "bounds; copy it again",
		            file->path, tensor.name);
	}
	return true;
}

static bool lies_in_zeros(const struct gguf_file *file, int fd, const struct tensor *tensor)
{
	static const char zeros[2 * ZEROS_SAMPLE];
	char sample[sizeof(zeros)];
	uint64_t from = tensor->start - MIN(tensor->start, ZEROS_SAMPLE);
	size_t size = MIN(tensor->end, tensor->start + ZEROS_SAMPLE) - from;

	return tensor->end > tensor->start &&
	       pread(fd, sample, size, (off_t)(file->data_start + from)) == (ssize_t)size &&
	       memcmp(sample, zeros, size) == 0;
}

/*
 * A downloader that sizes its file first leaves zeros where it has not written. A matrix or a bias
 * may be all zeros by design, but the weights of a norm are not, and every layer has some.
 */
static bool check_written(const struct gguf_file *file, struct error *error)
{
	int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	bool written = true;

	if (fd < 0)
		return fail(error, "cannot open %s: %m", file->path);
	for (size_t i = 0; i < file->tensor_count && written; i++) {
		struct gguf_tensor tensor = printable_tensor(file, i);

		if (fnmatch("*_norm.weight", tensor.name, 0) == 0 &&
		    lies_in_zeros(file, fd, &file->tensors[i]))
			written = fail(error,
			               "%s has only zeros at the tensor %s, as an unfinished "
			               "download does; download it again",
			               file->path, tensor.name);
	}
	close(fd);
	return written;
}

bool gguf_file_check_data(const struct gguf_file *file, struct error *error)
{
	return check_bounds(file, error) && check_written(file, error);
}

size_t gguf_file_tensor_count(const struct gguf_file *file)
{
	return file->tensor_count;
}

struct gguf_tensor gguf_file_tensor(const struct gguf_file *file, size_t index)
{
	const struct tensor *stored = &file->tensors[index];
	struct gguf_tensor tensor = {.columns = stored->columns, .rows = stored->rows};

	memcpy(tensor.name, file->header + stored->name.start, stored->name.size);
	return tensor;
}

struct gguf_value gguf_file_value(const struct gguf_file *file, const char *key)
{
	size_t size = strlen(key);

	for (size_t i = 0; i < file->entry_count; i++) {
		const struct entry *entry = &file->entries[i];

		if (entry->key.size == size &&
		    memcmp(file->header + entry->key.start, key, size) == 0)
			return (struct gguf_value){entry->type, entry->is_array, entry->count,
			                           file->header + entry->start};
	}
	return (struct gguf_value){0};
}

struct gguf_value gguf_file_parameter(const struct gguf_file *file, const char *name)
{
	struct gguf_text architecture = gguf_file_text(file, "general.architecture");
	char key[GGUF_MAX_NAME + 1];

	if (snprintf(key, sizeof(key), "%.*s.%s", (int)MIN(architecture.size, sizeof(key)),
	             architecture.bytes, name) > GGUF_MAX_NAME)
		return (struct gguf_value){0};
	return gguf_file_value(file, key);
}

struct gguf_text gguf_file_text(const struct gguf_file *file, const char *key)
{
	struct gguf_value value = gguf_file_value(file, key);
	struct gguf_text text = {"", 0};

	gguf_value_take_text(&value, &text);
	return text;
}

bool gguf_file_text_is(const struct gguf_file *file, const char *key, const char *pattern)
{
	struct gguf_text text = gguf_file_text(file, key);
	char terminated[GGUF_MAX_NAME + 1] = "";

	if (text.size > GGUF_MAX_NAME)
		return false;
	memcpy(terminated, text.bytes, text.size);
	return fnmatch(pattern, terminated, FNM_EXTMATCH) == 0;
}

static double to_double(uint32_t type, uint64_t bits)
{
	union {
		uint32_t bits;
		float number;
	} narrow = {(uint32_t)bits};
	union {
		uint64_t bits;
		double number;
	} wide = {bits};

	switch (type) {
	case TYPE_I8:
		return (int8_t)bits;
	case TYPE_I16:
		return (int16_t)bits;
	case TYPE_I32:
		return (int32_t)bits;
	case TYPE_F32:
		return narrow.number;
	case TYPE_F64:
		return wide.number;
	default:
		return (double)bits;
	}
}

uint32_t gguf_value_number(struct gguf_value value, size_t index, uint32_t fallback)
{
	if (!value.is_array)
		index = 0;
	if (index >= value.count || value.type == TYPE_TEXT)
		return fallback;

	size_t size = value_sizes[value.type];
	double number = to_double(value.type, little_endian(value.data + index * size, size));

	return number >= 0 && number <= UINT32_MAX ? (uint32_t)number : fallback;
}

bool gguf_value_take_text(struct gguf_value *value, struct gguf_text *text)
{
	if (value->count == 0 || value->type != TYPE_TEXT)
		return false;
	*text = (struct gguf_text){value->data + 8, little_endian(value->data, 8)};
	value->data = text->bytes + text->size;
	value->count--;
	return true;
}

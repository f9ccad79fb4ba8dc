#include "checkpoint/manifest.h"
#include "base/message.h"
#include "base/units.h"

#include <limits.h>
#include <string.h>

#define MANIFEST_VERSION 1

bool path_stays_inside(const char *path, int max_names)
{
	for (int depth = 0; depth < max_names; depth++) {
		size_t length = strcspn(path, "/");

		if (length > NAME_MAX || (length <= 2 && strspn(path, ".") == length))
			return false;
		if (!path[length])
			return true;
		path += length + 1;
	}
	return false;
}

static bool path_is_confined(const char *path)
{
	return strlen(path) <= CHECKPOINT_MAX_PATH &&
	       path_stays_inside(path, CHECKPOINT_MAX_DEPTH + 1);
}

static bool path_covers(const char *outer, const char *path)
{
	size_t length = strlen(outer);

	return strncmp(outer, path, length) == 0 && (path[length] == '/' || !path[length]);
}

/* The slash sorts first, so that what lies below a path comes right after it. */
static int compare_paths(const void *left, const void *right)
{
	const unsigned char *a = *(const unsigned char *const *)left;
	const unsigned char *b = *(const unsigned char *const *)right;

	for (; *a && *a == *b; a++)
		b++;
	return (*a == '/' ? 1 : *a * 2) - (*b == '/' ? 1 : *b * 2);
}

static int compare_with_entry(const void *entry, const void *name)
{
	if (path_covers(*(const char *const *)entry, *(const char *const *)name))
		return 0;
	return compare_paths(entry, name);
}

static bool check_sorted_names(const Kvy__Manifest *message, const char **names, size_t count,
                               struct error *error)
{
	for (size_t i = 0; i < count; i++) {
		if (!path_is_confined(names[i]))
			return fail(error, "the path '%s' is not a plain relative one", names[i]);
		if (i > 0 && path_covers(names[i - 1], names[i]))
			return fail(error, "the paths '%s' and '%s' collide", names[i - 1],
			            names[i]);
	}
	for (size_t i = 0; i < message->n_entries; i++)
		if (!bsearch(&message->entries[i], names, count, sizeof(*names),
		             compare_with_entry))
			return fail(error, "the entry '%s' names no file", message->entries[i]);
	return true;
}

static bool check_names(const Kvy__Manifest *message, struct error *error)
{
	size_t count = message->n_files;

	for (size_t i = 0; i < message->n_files; i++)
		count += message->files[i]->n_aliases;
	if (count > CHECKPOINT_MAX_NAMES)
		return fail(error, "%zu files are more than the limit of %d", count,
		            CHECKPOINT_MAX_NAMES);
	const char **names = xcalloc(count, sizeof(*names));
	const char **next = names;
	for (size_t i = 0; i < message->n_files; i++) {
		*next++ = message->files[i]->path;
		for (size_t j = 0; j < message->files[i]->n_aliases; j++)
			*next++ = message->files[i]->aliases[j];
	}
	qsort(names, count, sizeof(*names), compare_paths);
	bool valid = check_sorted_names(message, names, count, error);
	free(names);
	return valid;
}

static bool number_chunks(struct manifest *manifest, struct error *error)
{
	const Kvy__Manifest *message = manifest->message;

	manifest->first_chunks = xcalloc(message->n_files + 1, sizeof(uint64_t));
	for (size_t i = 0; i < message->n_files; i++) {
		const Kvy__ManifestFile *file = message->files[i];

		if (file->base.n_unknown_fields)
			return fail(error, "'%s' has unknown fields", file->path);
		if (file->size > CHECKPOINT_MAX_BYTES - manifest->bytes)
			return fail(error, "the files are larger than the limit of %s",
			            format_size(CHECKPOINT_MAX_BYTES).text);
		if (file->chunks.len != chunks_in(file->size) * DIGEST_SIZE)
			return fail(error, "the chunks of '%s' do not fit its size", file->path);
		manifest->bytes += file->size;
		manifest->chunk_count += chunks_in(file->size);
		manifest->first_chunks[i + 1] = manifest->chunk_count;
	}
	return true;
}

static bool check_header(const Kvy__Manifest *message, struct error *error)
{
	if (message->base.n_unknown_fields)
		return fail(error, "it has unknown fields");
	if (message->chunk_size != CHUNK_BYTES)
		return fail(error, "its chunks are of %u bytes, not %s", message->chunk_size,
		            format_size(CHUNK_BYTES).text);
	if (message->n_entries == 0 || message->n_entries > CHECKPOINT_MAX_ENTRIES)
		return fail(error, "it has %zu entries, not 1 to %d", message->n_entries,
		            CHECKPOINT_MAX_ENTRIES);
	if (kvy__manifest__get_packed_size(message) >= MANIFEST_MAX_BYTES)
		return fail(error, "it is larger than the limit of %s",
		            format_size(MANIFEST_MAX_BYTES).text);
	return true;
}

struct manifest *manifest_adopt(Kvy__Manifest *message, struct error *error)
{
	struct manifest *manifest = xcalloc(1, sizeof(*manifest));

	manifest->message = message;
	if (check_header(message, error) && check_names(message, error) &&
	    number_chunks(manifest, error))
		return manifest;
	error_prefix(error, "invalid manifest");
	manifest_free(manifest);
	return NULL;
}

struct manifest *manifest_decode(const void *data, size_t size, struct error *error)
{
	const uint8_t *bytes = data;

	if (size == 0 || size > MANIFEST_MAX_BYTES) {
		error_format(error, "invalid manifest: it has %zu bytes", size);
		return NULL;
	}
	if (bytes[0] != MANIFEST_VERSION) {
		error_format(error,
		             "the manifest has format %d and this kvyard reads format %d; run the "
		             "same release on every node",
		             bytes[0], MANIFEST_VERSION);
		return NULL;
	}
	Kvy__Manifest *message = message_unpack(&kvy__manifest__descriptor, bytes + 1, size - 1);
	/* A NUL inside a path, or a field given twice, shows as a shorter encoding. */
	if (message && kvy__manifest__get_packed_size(message) == size - 1)
		return manifest_adopt(message, error);
	message_free(message);
	error_format(error, "invalid manifest: it is malformed");
	return NULL;
}

uint8_t *manifest_encode(const Kvy__Manifest *message, size_t *size)
{
	uint8_t *data = xmalloc(1 + kvy__manifest__get_packed_size(message));

	data[0] = MANIFEST_VERSION;
	*size = 1 + kvy__manifest__pack(message, data + 1);
	return data;
}

void manifest_free(struct manifest *manifest)
{
	if (!manifest)
		return;
	message_free(manifest->message);
	free(manifest->first_chunks);
	free(manifest);
}

static int compare_with_file(const void *index, const void *first_chunk)
{
	const uint64_t *bounds = first_chunk;

	return *(const uint64_t *)index < bounds[0] ? -1 : *(const uint64_t *)index >= bounds[1];
}

struct chunk manifest_chunk(const struct manifest *manifest, uint64_t index)
{
	const uint64_t *first = bsearch(&index, manifest->first_chunks, manifest->message->n_files,
	                                sizeof(*first), compare_with_file);
	struct chunk chunk = {.file = (size_t)(first - manifest->first_chunks),
	                      .offset = (index - *first) * CHUNK_BYTES};
	const Kvy__ManifestFile *file = manifest->message->files[chunk.file];
	uint64_t left = file->size - chunk.offset;

	chunk.size = left < CHUNK_BYTES ? left : CHUNK_BYTES;
	chunk.digest = (struct digest *)file->chunks.data + (index - *first);
	return chunk;
}

static bool all_zero(const uint8_t *bytes, size_t size)
{
	return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

struct digest chunk_digest(const void *data, size_t size)
{
	return all_zero(data, size) ? (struct digest){{0}} : digest_of(data, size);
}

bool chunk_is_blank(const struct chunk *chunk)
{
	return all_zero(chunk->digest->bytes, DIGEST_SIZE);
}

bool chunk_matches(const struct chunk *chunk, const void *data, size_t size)
{
	if (size != chunk->size)
		return false;
	struct digest digest = chunk_digest(data, size);
	return digest_matches(chunk->digest, digest.bytes, DIGEST_SIZE);
}

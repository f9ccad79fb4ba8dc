/* What the decoder accepts must name only places inside a directory, and chunks inside files. */
#include "checkpoint/manifest.h"
#include "fuzz.h"

#include <string.h>

static void check_path(const char *path)
{
	char *enclosed = xformat("/%s/", path);

	assert(!strstr(enclosed, "/../") && !strstr(enclosed, "/./") && !strstr(enclosed, "//"));
	free(enclosed);
}

static void check_chunks(const struct manifest *manifest)
{
	uint64_t bytes = 0;

	for (uint64_t i = 0; i < manifest->chunk_count; i++) {
		struct chunk chunk = manifest_chunk(manifest, i);
		const Kvy__ManifestFile *file = manifest->message->files[chunk.file];

		assert(chunk.size > 0 && chunk.offset + chunk.size <= file->size);
		assert((uint8_t *)(chunk.digest + 1) <= file->chunks.data + file->chunks.len);
		bytes += chunk.size;
	}
	assert(bytes == manifest->bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct error error;
	struct manifest *manifest = manifest_decode(data, size, &error);

	if (!manifest)
		return 0;
	const Kvy__Manifest *message = manifest->message;
	for (size_t i = 0; i < message->n_files; i++) {
		check_path(message->files[i]->path);
		for (size_t j = 0; j < message->files[i]->n_aliases; j++)
			check_path(message->files[i]->aliases[j]);
	}
	for (size_t i = 0; i < message->n_entries; i++)
		check_path(message->entries[i]);
	check_chunks(manifest);
	manifest_free(manifest);
	return 0;
}

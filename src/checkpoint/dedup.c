#include "checkpoint/dedup.h"

#include <string.h>

struct dedup_source {
	uint32_t path;  /* counted from 1; 0 for none */
	uint32_t chunk; /* in that file */
};

struct dedup_index {
	struct dedup_source *sources; /* for each chunk of the tree */
	char **paths;
	uint32_t path_count;
};

struct missing_chunk {
	const struct digest *digest;
	uint64_t chunk;
};

struct missing_chunks {
	struct missing_chunk *items; /* sorted by digest */
	size_t count;
};

static int compare_missing(const void *left, const void *right)
{
	return memcmp(((const struct missing_chunk *)left)->digest,
	              ((const struct missing_chunk *)right)->digest, DIGEST_SIZE);
}

static struct missing_chunks list_missing(const struct checkpoint_tree *tree)
{
	struct missing_chunks missing = {
		xcalloc(tree->manifest->chunk_count, sizeof(struct missing_chunk)), 0};

	for (uint64_t i = 0; i < tree->manifest->chunk_count; i++) {
		if (tree->chunks[i] == CHUNK_HELD)
			continue;
		struct chunk chunk = manifest_chunk(tree->manifest, i);
		if (!chunk_is_blank(&chunk))
			missing.items[missing.count++] = (struct missing_chunk){chunk.digest, i};
	}
	qsort(missing.items, missing.count, sizeof(struct missing_chunk), compare_missing);
	return missing;
}

/* Several chunks may have the same bytes. True when they had no source yet. */
static bool add_source(struct dedup_index *dedup, const struct missing_chunks *missing,
                       const struct digest *digest, struct dedup_source source)
{
	const struct missing_chunk key = {digest, 0};
	const struct missing_chunk *match =
		bsearch(&key, missing->items, missing->count, sizeof(key), compare_missing);

	if (!match || dedup->sources[match->chunk].path)
		return false;
	while (match > missing->items && compare_missing(match - 1, &key) == 0)
		match--;
	for (; match < missing->items + missing->count && compare_missing(match, &key) == 0;
	     match++)
		dedup->sources[match->chunk] = source;
	return true;
}

static void search_revision(struct dedup_index *dedup, const struct missing_chunks *missing,
                            const struct stored_revision *stored)
{
	struct manifest *manifest = tree_load_manifest(stored->directory, &stored->revision);

	if (!manifest)
		return;
	struct checkpoint_tree *tree = tree_survey(stored->directory, manifest);
	for (size_t i = 0; i < manifest->message->n_files; i++) {
		const Kvy__ManifestFile *file = manifest->message->files[i];
		const uint8_t *states = tree->chunks + manifest->first_chunks[i];
		const struct digest *digests = (const struct digest *)file->chunks.data;
		bool useful = false;

		for (uint32_t j = 0; j < chunks_in(file->size); j++)
			if (states[j] != CHUNK_ABSENT)
				useful |=
					add_source(dedup, missing, &digests[j],
				                   (struct dedup_source){dedup->path_count + 1, j});
		if (!useful)
			continue;
		dedup->paths = xreallocarray(dedup->paths, dedup->path_count + 1, sizeof(char *));
		dedup->paths[dedup->path_count++] = tree_path(stored->directory, file->path);
	}
	tree_free(tree);
}

struct dedup_index *dedup_build(const struct checkpoint_gc *gc, const struct checkpoint_tree *tree)
{
	struct dedup_index *dedup = xcalloc(1, sizeof(*dedup));
	struct missing_chunks missing = list_missing(tree);

	dedup->sources = xcalloc(tree->manifest->chunk_count, sizeof(struct dedup_source));
	/* The most recently used is the least likely to be collected before it is read. */
	for (size_t i = gc->count; missing.count > 0 && i-- > 0;)
		search_revision(dedup, &missing, &gc->revisions[i]);
	free(missing.items);
	return dedup;
}

void dedup_free(struct dedup_index *dedup)
{
	if (!dedup)
		return;
	for (uint32_t i = 0; i < dedup->path_count; i++)
		free(dedup->paths[i]);
	free(dedup->paths);
	free(dedup->sources);
	free(dedup);
}

const char *dedup_find(const struct dedup_index *dedup, uint64_t chunk, uint64_t *offset)
{
	struct dedup_source source = dedup->sources[chunk];

	*offset = source.chunk * CHUNK_BYTES;
	return source.path ? dedup->paths[source.path - 1] : NULL;
}

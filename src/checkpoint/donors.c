#include "checkpoint/donors.h"

#include <string.h>

struct offer {
	uint32_t path;  /* counted from 1; 0 for none */
	uint32_t chunk; /* in that file */
};

struct donors {
	struct offer *offers; /* for each chunk of the tree */
	char **paths;
	uint32_t path_count;
};

struct want {
	const struct digest *digest;
	uint64_t chunk;
};

struct wants {
	struct want *items; /* sorted by digest */
	size_t count;
};

static int compare_wants(const void *left, const void *right)
{
	return memcmp(((const struct want *)left)->digest, ((const struct want *)right)->digest,
	              DIGEST_SIZE);
}

static struct wants list_wants(const struct tree *tree)
{
	struct wants wants = {xcalloc(tree->manifest->chunk_count, sizeof(struct want)), 0};

	for (uint64_t i = 0; i < tree->manifest->chunk_count; i++) {
		if (tree->chunks[i] == CHUNK_HELD)
			continue;
		struct chunk chunk = manifest_chunk(tree->manifest, i);
		if (!chunk_is_blank(&chunk))
			wants.items[wants.count++] = (struct want){chunk.digest, i};
	}
	qsort(wants.items, wants.count, sizeof(struct want), compare_wants);
	return wants;
}

/* Several chunks may have the same bytes. True when they had no offer yet. */
static bool make_offer(struct donors *donors, const struct wants *wants,
                       const struct digest *digest, struct offer offer)
{
	const struct want key = {digest, 0};
	const struct want *want =
		bsearch(&key, wants->items, wants->count, sizeof(key), compare_wants);

	if (!want || donors->offers[want->chunk].path)
		return false;
	while (want > wants->items && compare_wants(want - 1, &key) == 0)
		want--;
	for (; want < wants->items + wants->count && compare_wants(want, &key) == 0; want++)
		donors->offers[want->chunk] = offer;
	return true;
}

static void search_revision(struct donors *donors, const struct wants *wants,
                            const struct stored_revision *stored)
{
	struct manifest *manifest = tree_load_manifest(stored->directory, &stored->revision);

	if (!manifest)
		return;
	struct tree *tree = tree_survey(stored->directory, manifest);
	for (size_t i = 0; i < manifest->message->n_files; i++) {
		const Kvy__ManifestFile *file = manifest->message->files[i];
		const uint8_t *states = tree->chunks + manifest->first_chunks[i];
		const struct digest *digests = (const struct digest *)file->chunks.data;
		bool useful = false;

		for (uint32_t j = 0; j < chunks_in(file->size); j++)
			if (states[j] != CHUNK_ABSENT)
				useful |= make_offer(donors, wants, &digests[j],
				                     (struct offer){donors->path_count + 1, j});
		if (!useful)
			continue;
		donors->paths =
			xreallocarray(donors->paths, donors->path_count + 1, sizeof(char *));
		donors->paths[donors->path_count++] = tree_path(stored->directory, file->path);
	}
	tree_free(tree);
}

struct donors *donors_find(const struct inventory *inventory, const struct tree *tree)
{
	struct donors *donors = xcalloc(1, sizeof(*donors));
	struct wants wants = list_wants(tree);

	donors->offers = xcalloc(tree->manifest->chunk_count, sizeof(struct offer));
	/* The most recently used is the least likely to be collected before it is read. */
	for (size_t i = inventory->count; wants.count > 0 && i-- > 0;)
		search_revision(donors, &wants, &inventory->revisions[i]);
	free(wants.items);
	return donors;
}

void donors_free(struct donors *donors)
{
	if (!donors)
		return;
	for (uint32_t i = 0; i < donors->path_count; i++)
		free(donors->paths[i]);
	free(donors->paths);
	free(donors->offers);
	free(donors);
}

const char *donors_offer(const struct donors *donors, uint64_t chunk, uint64_t *offset)
{
	struct offer offer = donors->offers[chunk];

	*offset = offer.chunk * CHUNK_BYTES;
	return offer.path ? donors->paths[offer.path - 1] : NULL;
}

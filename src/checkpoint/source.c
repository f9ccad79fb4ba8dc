#include "checkpoint/source.h"
#include "base/units.h"
#include "checkpoint/hashing.h"

#include <inttypes.h>
#include <string.h>

struct source {
	struct checkpoint_listing listing;
	struct manifest *manifest;
	uint8_t *encoding;
	size_t encoding_size;
	struct digest revision;
};

static char **copy_texts(char *const *texts, size_t count)
{
	char **copy = xcalloc(count, sizeof(char *));

	for (size_t i = 0; i < count; i++)
		copy[i] = xstrdup(texts[i]);
	return copy;
}

static Kvy__ManifestFile *describe_file(const struct listed_file *listed)
{
	Kvy__ManifestFile *file = xmalloc(sizeof(*file));

	kvy__manifest_file__init(file);
	file->path = xstrdup(listed->name);
	file->size = listed->stamp.size;
	file->chunks.len = chunks_in(file->size) * DIGEST_SIZE;
	file->chunks.data = xcalloc(file->chunks.len, 1);
	file->n_aliases = listed->alias_count;
	file->aliases = copy_texts(listed->aliases, listed->alias_count);
	return file;
}

/* With every chunk blank. */
static struct manifest *describe(const struct checkpoint_listing *listing, const char *path,
                                 struct error *error)
{
	if (listing->bytes > CHECKPOINT_MAX_BYTES) {
		error_format(error, "%s holds %s, more than the limit of %s for a checkpoint", path,
		             format_size(listing->bytes).text,
		             format_size(CHECKPOINT_MAX_BYTES).text);
		return NULL;
	}
	Kvy__Manifest *message = xmalloc(sizeof(*message));
	kvy__manifest__init(message);
	message->chunk_size = CHUNK_BYTES;
	message->n_files = listing->count;
	message->files = xcalloc(listing->count, sizeof(*message->files));
	for (size_t i = 0; i < listing->count; i++)
		message->files[i] = describe_file(&listing->files[i]);
	message->n_entries = listing->entry_count;
	message->entries = copy_texts(listing->entries, listing->entry_count);
	return manifest_adopt(message, error);
}

struct source *source_open(const struct checkpoint_paths *paths, const char *cache_directory,
                           struct hash_progress *progress, struct error *error)
{
	struct source *source = xcalloc(1, sizeof(*source));
	struct hash_progress unwatched = {0};

	if (listing_scan(&source->listing, paths, error))
		source->manifest = describe(&source->listing, paths->paths[0], error);
	if (!source->manifest || !hash_files(&source->listing, source->manifest, cache_directory,
	                                     progress ? progress : &unwatched, error)) {
		source_close(source);
		return NULL;
	}
	source->encoding = manifest_encode(source->manifest->message, &source->encoding_size);
	source->revision = digest_of(source->encoding, source->encoding_size);
	return source;
}

void source_close(struct source *source)
{
	if (!source)
		return;
	listing_finish(&source->listing);
	manifest_free(source->manifest);
	free(source->encoding);
	free(source);
}

const struct digest *source_revision(const struct source *source)
{
	return &source->revision;
}

uint64_t source_bytes(const struct source *source)
{
	return source->manifest->bytes;
}

const void *source_manifest(const struct source *source, size_t *size)
{
	*size = source->encoding_size;
	return source->encoding;
}

const char *source_entry(const struct source *source, size_t index)
{
	return index < source->listing.entry_count ? source->listing.origins[index] : NULL;
}

/* A link may have been pointed elsewhere, or a file added, so the paths are scanned again. */
bool source_is_unchanged(const struct source *source, struct error *error)
{
	const struct checkpoint_listing *before = &source->listing;
	const struct checkpoint_paths paths = {(const char *const *)before->origins,
	                                       .count = before->entry_count};
	struct checkpoint_listing now;
	bool same = listing_scan(&now, &paths, error);
	const char *changed = same && now.count != before->count ? before->origins[0] : NULL;

	for (size_t i = 0; same && !changed && i < now.count; i++)
		if (strcmp(now.files[i].name, before->files[i].name) != 0 ||
		    !stamp_equals(&now.files[i].stamp, &before->files[i].stamp))
			changed = before->files[i].shown;
	listing_finish(&now);
	return changed ? fail(error, "%s has changed since it was verified; load the model again",
	                      changed)
	               : same;
}

bool source_find(const struct source *source, uint64_t index, struct extent *extent)
{
	if (index >= source->manifest->chunk_count)
		return false;
	struct chunk chunk = manifest_chunk(source->manifest, index);
	const struct listed_file *file = &source->listing.files[chunk.file];
	*extent = (struct extent){xstrdup(file->location), chunk.offset, chunk.size, file->stamp};
	return true;
}

void *source_read_chunk(struct source *source, uint64_t index, size_t *size, struct error *error)
{
	if (index >= source->manifest->chunk_count) {
		error_format(error, "there is no chunk %" PRIu64 ": the checkpoint has %" PRIu64,
		             index, source->manifest->chunk_count);
		return NULL;
	}
	struct chunk chunk = manifest_chunk(source->manifest, index);
	const struct listed_file *file = &source->listing.files[chunk.file];
	void *data = xmalloc(chunk.size);
	bool touched;

	if (!listed_file_read(file, &chunk, data, &touched, error) ||
	    (touched && !chunk_matches(&chunk, data, chunk.size) &&
	     !fail_as_changed(file, error))) {
		free(data);
		return NULL;
	}
	*size = chunk.size;
	return data;
}

#include "checkpoint/tree.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MANIFEST_FILE "%s/manifest"
#define SEAL_FILE "%s/seal"

char *tree_directory(const char *checkpoint_cache_directory, const struct digest *revision)
{
	char hex[2 * DIGEST_SIZE + 1];

	text_write_hex(hex, revision->bytes, DIGEST_SIZE);
	return xformat("%s/%s", checkpoint_cache_directory, hex);
}

char *tree_path(const char *directory, const char *name)
{
	return xformat("%s/files/%s", directory, name);
}

struct manifest *tree_load_manifest(const char *directory, const struct digest *revision)
{
	char *path = xformat(MANIFEST_FILE, directory);
	struct manifest *manifest = NULL;
	struct error ignored;
	struct stat status;
	size_t size;
	char *data = NULL;

	if (stat(path, &status) == 0 && (uint64_t)status.st_size <= MANIFEST_MAX_BYTES)
		data = file_read(path, (size_t)status.st_size, &size, &ignored);
	if (data) {
		struct digest digest = digest_of(data, size);

		if (digest_matches(revision, digest.bytes, DIGEST_SIZE))
			manifest = manifest_decode(data, size, &ignored);
	}
	free(data);
	free(path);
	return manifest;
}

bool tree_save_manifest(const char *directory, const void *data, size_t size, struct error *error)
{
	char *path = xformat(MANIFEST_FILE, directory);
	bool saved = directory_create(directory, error) && file_replace(path, data, size, error);

	free(path);
	return saved;
}

void tree_mark_used(const char *directory)
{
	struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};

	/* Finer than the file system's own clock, so that close uses keep their order. */
	clock_gettime(CLOCK_REALTIME, &times[1]);
	utimensat(AT_FDCWD, directory, times, 0);
}

int64_t tree_last_used(const char *directory)
{
	struct stat status;

	if (stat(directory, &status) != 0)
		return 0;
	return status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
}

static bool has_aliases(const struct checkpoint_tree *tree, const Kvy__ManifestFile *file,
                        ino_t inode)
{
	bool linked = true;

	for (size_t i = 0; linked && i < file->n_aliases; i++) {
		char *path = tree_path(tree->directory, file->aliases[i]);
		struct stat status;

		linked = lstat(path, &status) == 0 && status.st_ino == inode;
		free(path);
	}
	return linked;
}

static void survey_file(struct checkpoint_tree *tree, size_t index)
{
	const Kvy__ManifestFile *file = tree->manifest->message->files[index];
	uint8_t *chunks = tree->chunks + tree->manifest->first_chunks[index];
	char *path = tree_path(tree->directory, file->path);
	int fd = disk_open(path, O_RDONLY);
	struct stat status;

	free(path);
	if (fd < 0)
		return;
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode)) {
		struct stamp stamp = stamp_of(&status);

		tree->intact[index] = stamp_equals(&stamp, &tree->stamps[index]) &&
		                      has_aliases(tree, file, status.st_ino);
		if (tree->intact[index])
			memset(chunks, CHUNK_HELD, chunks_in(file->size));
		else
			disk_mark_data(fd, file->size, chunks, CHUNK_UNCHECKED);
	}
	close(fd);
}

static void survey_chunks(struct checkpoint_tree *tree)
{
	for (uint64_t i = 0; i < tree->manifest->chunk_count; i++) {
		struct chunk chunk = manifest_chunk(tree->manifest, i);

		if (!chunk_is_blank(&chunk))
			tree->stored_bytes += chunk.size;
		else if (tree->chunks[i] == CHUNK_ABSENT)
			tree->chunks[i] = CHUNK_HELD;
		if (tree->chunks[i] == CHUNK_HELD)
			tree->held_bytes += chunk.size;
		if (tree->chunks[i] == CHUNK_ABSENT)
			tree->absent_bytes += chunk.size;
	}
}

struct checkpoint_tree *tree_survey(const char *directory, struct manifest *manifest)
{
	size_t count = manifest->message->n_files;
	struct checkpoint_tree *tree = xmalloc(sizeof(*tree));
	char *seal = xformat(SEAL_FILE, directory);

	*tree = (struct checkpoint_tree){xstrdup(directory), manifest,
	                                 .stamps = xcalloc(count, sizeof(struct stamp)),
	                                 .intact = xcalloc(count, sizeof(bool)),
	                                 .chunks = xcalloc(manifest->chunk_count, 1)};
	tree->whole = record_read(seal, tree->stamps, count * sizeof(struct stamp));
	free(seal);
	for (size_t i = 0; i < count; i++) {
		survey_file(tree, i);
		tree->whole &= tree->intact[i];
	}
	survey_chunks(tree);
	return tree;
}

void tree_free(struct checkpoint_tree *tree)
{
	if (!tree)
		return;
	manifest_free(tree->manifest);
	free(tree->directory);
	free(tree->stamps);
	free(tree->intact);
	free(tree->chunks);
	free(tree);
}

static bool create_parent(char *path, struct error *error)
{
	char *slash = strrchr(path, '/');

	*slash = '\0';
	bool created = directory_create(path, error);
	*slash = '/';
	return created;
}

static bool create_file(char *path, uint64_t size, struct error *error)
{
	struct stat status;

	if (lstat(path, &status) != 0) {
		if (!create_parent(path, error))
			return false;
	} else if (!S_ISREG(status.st_mode) || chmod(path, 0644) != 0) {
		directory_remove(path);
	}
	int fd = disk_open(path, O_WRONLY | O_CREAT);
	bool created = (fd >= 0 && ftruncate(fd, (off_t)size) == 0) ||
	               fail(error, "cannot create %s: %m", path);
	if (fd >= 0)
		close(fd);
	return created;
}

static bool lay_out_file(const struct checkpoint_tree *tree, const Kvy__ManifestFile *file,
                         struct error *error)
{
	char *path = tree_path(tree->directory, file->path);
	bool created = create_file(path, file->size, error);

	for (size_t i = 0; created && i < file->n_aliases; i++) {
		char *alias = tree_path(tree->directory, file->aliases[i]);

		directory_remove(alias);
		created = create_parent(alias, error) &&
		          (link(path, alias) == 0 || fail(error, "cannot create %s: %m", alias));
		free(alias);
	}
	free(path);
	return created;
}

bool tree_lay_out(const struct checkpoint_tree *tree, struct error *error)
{
	const Kvy__Manifest *message = tree->manifest->message;

	for (size_t i = 0; i < message->n_files; i++)
		if (!tree->intact[i] && !lay_out_file(tree, message->files[i], error))
			return false;
	return true;
}

bool tree_write(const struct checkpoint_tree *tree, const struct chunk *chunk, const void *data,
                struct error *error)
{
	char *path = tree_path(tree->directory, tree->manifest->message->files[chunk->file]->path);
	int fd = disk_open(path, O_WRONLY);
	bool written = (fd >= 0 && disk_write(fd, data, chunk->size, chunk->offset)) ||
	               fail(error, "cannot write %s: %m", path);

	/* Starts write-back now, so that the final sync is short. That sync reports any failure. */
	if (written)
		sync_file_range(fd, (off_t)chunk->offset, (off_t)chunk->size,
		                SYNC_FILE_RANGE_WRITE);
	if (fd >= 0 && close(fd) != 0 && written)
		written = fail(error, "cannot write %s: %m", path);
	free(path);
	return written;
}

static bool sync_or_remove(int fd, const char *path, struct error *error)
{
	if (fdatasync(fd) == 0)
		return true;
	error_format(error, "cannot sync %s: %m", path);
	/* The page cache would vouch for bytes that the disk does not have. */
	unlink(path);
	return false;
}

bool tree_sync(const struct checkpoint_tree *tree, size_t file, struct error *error)
{
	char *path = tree_path(tree->directory, tree->manifest->message->files[file]->path);
	int fd = disk_open(path, O_WRONLY);
	bool synced =
		fd < 0 ? fail(error, "cannot open %s: %m", path) : sync_or_remove(fd, path, error);

	if (fd >= 0)
		close(fd);
	free(path);
	return synced;
}

static bool sync_and_stamp(int fd, const char *path, uint64_t size, struct stamp *stamp,
                           struct error *error)
{
	/* Backdated, so that even a write within this tick of the clock changes the stamp. */
	const struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = time(NULL) - 4}};
	struct stat status;

	if (!sync_or_remove(fd, path, error))
		return false;
	if (futimens(fd, times) != 0 || fstat(fd, &status) != 0)
		return fail(error, "cannot finish %s: %m", path);
	*stamp = stamp_of(&status);
	return stamp->size == size || fail(error, "%s was resized while it was staged", path);
}

static bool seal_file(struct checkpoint_tree *tree, size_t index, struct error *error)
{
	const Kvy__ManifestFile *file = tree->manifest->message->files[index];
	char *path = tree_path(tree->directory, file->path);
	int fd = disk_open(path, O_WRONLY);
	bool sealed = fd < 0 ? fail(error, "cannot open %s: %m", path)
	                     : sync_and_stamp(fd, path, file->size, &tree->stamps[index], error);

	if (fd >= 0)
		close(fd);
	free(path);
	return sealed;
}

bool tree_seal(struct checkpoint_tree *tree, struct error *error)
{
	size_t count = tree->manifest->message->n_files;

	for (size_t i = 0; i < count; i++)
		if (!tree->intact[i] && !seal_file(tree, i, error))
			return false;
	char *path = xformat(SEAL_FILE, tree->directory);
	bool sealed = record_write(path, tree->stamps, count * sizeof(struct stamp), error);
	free(path);
	return sealed;
}

bool file_has_chunk(const char *path, uint64_t offset, const struct chunk *chunk, void *data)
{
	int fd = disk_open(path, O_RDONLY);

	if (fd < 0)
		return false;
	bool whole = disk_read(fd, data, chunk->size, offset);
	close(fd);
	return whole && chunk_matches(chunk, data, chunk->size);
}

#include "checkpoint/listing.h"
#include "checkpoint/roots.h"
#include "checkpoint/shard.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LFS_SIGNATURE "version https://git-lfs.github.com/spec/"
#define LFS_POINTER_MAX_BYTES 1024

struct checkpoint_scan {
	struct checkpoint_listing *listing;
	size_t capacity;
	size_t directories;
	struct model_roots roots;
	struct error *error;
};

/* Each shard vouches for the next and the last for the first, which finds any gap. */
static bool check_next_shard(const char *path, struct error *error)
{
	unsigned count = shard_count(path);
	struct stat status;

	if (!count)
		return true;
	char *next = shard_name(path, shard_number(path) % count + 1);
	bool present = lstat(next, &status) == 0 ||
	               fail(error, "%s is missing: the model is split into %u shards", next, count);
	free(next);
	return present;
}

static bool check_content(const char *path, const char *location, struct stat *status,
                          struct error *error)
{
	char start[sizeof(LFS_SIGNATURE) - 1];

	if (stat(location, status) != 0)
		return fail(error, "cannot read %s: %m", path);
	if (!S_ISREG(status->st_mode))
		return fail(error, "%s is a FIFO, socket or device, not a regular file", path);
	int fd = disk_open(location, O_RDONLY);
	if (fd < 0)
		return fail(error, "cannot read %s: %m", path);
	bool pointer = status->st_size < LFS_POINTER_MAX_BYTES &&
	               disk_read(fd, start, sizeof(start), 0) &&
	               memcmp(start, LFS_SIGNATURE, sizeof(start)) == 0;
	close(fd);
	return !pointer ||
	       fail(error, "%s is a Git LFS pointer, not the file itself; run 'git lfs pull'",
	            path);
}

static bool check_room(const struct checkpoint_scan *scan, const char *path, const char *name)
{
	if (scan->listing->count == CHECKPOINT_MAX_NAMES)
		return fail(scan->error, "%s is past the limit of %d files in a checkpoint", path,
		            CHECKPOINT_MAX_NAMES);
	if (strlen(name) > CHECKPOINT_MAX_PATH)
		return fail(scan->error, "a path is longer than the limit of %d bytes: %s",
		            CHECKPOINT_MAX_PATH, path);
	return true;
}

/* `inner` is its path inside the directory of the entry that is being scanned. */
static bool add_file(struct checkpoint_scan *scan, const char *path, const char *inner)
{
	struct checkpoint_listing *listing = scan->listing;
	struct stat status;
	char *name = xformat("%zu/%s", listing->entry_count, inner);
	char *location = roots_resolve(&scan->roots, path, scan->error);

	if (!location || !check_room(scan, path, name) ||
	    !check_content(path, location, &status, scan->error) ||
	    !check_next_shard(path, scan->error)) {
		free(location);
		free(name);
		return false;
	}
	if (listing->count == scan->capacity) {
		scan->capacity = 2 * scan->capacity + 16;
		listing->files =
			xreallocarray(listing->files, scan->capacity, sizeof(*listing->files));
	}
	listing->files[listing->count++] = (struct listed_file){
		name, xstrdup(path), location, status.st_dev, .stamp = stamp_of(&status)};
	return true;
}

static bool enter_directory(struct checkpoint_scan *scan, const FTSENT *node)
{
	if (node->fts_level >= CHECKPOINT_MAX_DEPTH)
		return fail(scan->error, "%s is nested deeper than the limit of %d levels",
		            node->fts_path, CHECKPOINT_MAX_DEPTH);
	if (++scan->directories > CHECKPOINT_MAX_NAMES)
		return fail(scan->error, "%s is past the limit of %d directories in a checkpoint",
		            node->fts_path, CHECKPOINT_MAX_NAMES);
	char *location = roots_resolve(&scan->roots, node->fts_path, scan->error);
	bool confined = location != NULL;
	free(location);
	return confined;
}

static bool visit(struct checkpoint_scan *scan, FTS *walk, FTSENT *node, size_t root_length)
{
	if (node->fts_level > 0 &&
	    (strcmp(node->fts_name, ".git") == 0 || strcmp(node->fts_name, ".cache") == 0))
		return fts_set(walk, node, FTS_SKIP) == 0;
	switch (node->fts_info) {
	case FTS_D:
		return enter_directory(scan, node);
	case FTS_DP:
		return true;
	case FTS_DC:
		return fail(scan->error, "%s is a symlink loop", node->fts_path);
	case FTS_DNR:
	case FTS_ERR:
	case FTS_NS:
		return fail(scan->error, "cannot read %s: %s", node->fts_path,
		            strerror(node->fts_errno));
	default:
		return add_file(scan, node->fts_path,
		                node->fts_path + root_length +
		                        strspn(node->fts_path + root_length, "/"));
	}
}

static bool add_directory(struct checkpoint_scan *scan, char *path)
{
	size_t before = scan->listing->count;
	FTS *walk = fts_open((char *[]){path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
	bool added = true;

	if (!walk)
		return fail(scan->error, "cannot read %s: %m", path);
	for (FTSENT *node; added && (errno = 0, node = fts_read(walk));)
		added = visit(scan, walk, node, strlen(path));
	if (added && errno)
		added = fail(scan->error, "cannot read %s: %m", path);
	fts_close(walk);
	return added && (scan->listing->count > before ||
	                 fail(scan->error, "%s is empty: it holds no files to stage", path));
}

static bool add_file_or_shards(struct checkpoint_scan *scan, const char *path)
{
	unsigned count = shard_count(path);
	bool added = true;

	if (!count)
		return add_file(scan, path, basename(path));
	for (unsigned number = 1; added && number <= count; number++) {
		char *sibling = shard_name(path, number);

		added = add_file(scan, sibling, basename(sibling));
		free(sibling);
	}
	return added;
}

/* One spelling for what the operator meant: no trailing slash, and the first of a set of shards. */
static char *normalize(const struct checkpoint_scan *scan, const char *given)
{
	char *path = roots_locate(&scan->roots, given);
	struct stat status;

	for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
		path[--length] = '\0';
	if (!shard_count(path) || stat(path, &status) != 0 || S_ISDIR(status.st_mode))
		return path;
	char *first = shard_name(path, 1);
	free(path);
	return first;
}

/* Where the index'th of the normalized paths lies once staged, for the caller to free. */
static char *add_path(struct checkpoint_scan *scan, char **paths, size_t index)
{
	char *path = paths[index];
	struct stat status;

	/* A shell pattern names every shard of a set. */
	for (size_t i = 0; i < index; i++)
		if (strcmp(paths[i], path) == 0)
			return xstrdup(scan->listing->entries[i]);
	if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
		return add_directory(scan, path) ? xformat("%zu", index) : NULL;
	return add_file_or_shards(scan, path) ? xformat("%zu/%s", index, basename(path)) : NULL;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct listed_file *)left)->name,
	              ((const struct listed_file *)right)->name);
}

static int compare_identities(const void *left, const void *right)
{
	const struct listed_file *a = left;
	const struct listed_file *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	if (a->stamp.inode != b->stamp.inode)
		return a->stamp.inode < b->stamp.inode ? -1 : 1;
	return compare_names(left, right);
}

static void fold_aliases(struct checkpoint_listing *listing)
{
	size_t kept = 1;

	qsort(listing->files, listing->count, sizeof(*listing->files), compare_identities);
	for (size_t i = 1; i < listing->count; i++) {
		struct listed_file *last = &listing->files[kept - 1];
		struct listed_file *file = &listing->files[i];

		if (file->device != last->device || file->stamp.inode != last->stamp.inode) {
			listing->files[kept++] = *file;
			continue;
		}
		last->aliases = xreallocarray(last->aliases, last->alias_count + 1, sizeof(char *));
		last->aliases[last->alias_count++] = file->name;
		free(file->shown);
		free(file->location);
	}
	listing->count = kept;
	qsort(listing->files, listing->count, sizeof(*listing->files), compare_names);
}

static bool add_paths(struct checkpoint_scan *scan, const struct checkpoint_paths *paths)
{
	struct checkpoint_listing *listing = scan->listing;
	char **normalized = listing->origins = xcalloc(paths->count, sizeof(char *));

	listing->entries = xcalloc(paths->count, sizeof(char *));
	for (size_t i = 0; i < paths->count; i++) {
		normalized[i] = normalize(scan, paths->paths[i]);
		listing->entries[i] = add_path(scan, normalized, i);
		if (!listing->entries[i]) {
			free(normalized[i]);
			return false;
		}
		listing->entry_count++;
	}
	return true;
}

bool listing_scan(struct checkpoint_listing *listing, const struct checkpoint_paths *paths,
                  struct error *error)
{
	struct checkpoint_scan scan = {.listing = listing, .error = error};

	*listing = (struct checkpoint_listing){0};
	if (paths->count == 0 || paths->count > CHECKPOINT_MAX_ENTRIES)
		return fail(error, "a checkpoint takes 1 to %d paths, not %zu",
		            CHECKPOINT_MAX_ENTRIES, paths->count);
	for (size_t i = 0; i < paths->count; i++)
		if (!*paths->paths[i])
			return fail(error, "path %zu of the checkpoint is empty", i + 1);
	roots_init(&scan.roots, paths->roots);
	bool added = add_paths(&scan, paths);
	roots_finish(&scan.roots);
	if (!added)
		return false;
	fold_aliases(listing);
	for (size_t i = 0; i < listing->count; i++)
		if (__builtin_add_overflow(listing->bytes, listing->files[i].stamp.size,
		                           &listing->bytes))
			return fail(error, "%s brings the checkpoint past 16 EiB",
			            listing->files[i].shown);
	return true;
}

void listing_finish(struct checkpoint_listing *listing)
{
	for (size_t i = 0; i < listing->count; i++) {
		struct listed_file *file = &listing->files[i];

		for (size_t j = 0; j < file->alias_count; j++)
			free(file->aliases[j]);
		free(file->aliases);
		free(file->name);
		free(file->shown);
		free(file->location);
	}
	for (size_t i = 0; i < listing->entry_count; i++) {
		free(listing->entries[i]);
		free(listing->origins[i]);
	}
	free(listing->origins);
	free(listing->files);
	free(listing->entries);
}

bool checkpoint_measure(const struct checkpoint_paths *paths, uint64_t *bytes, struct error *error)
{
	struct checkpoint_listing listing;
	bool scanned = listing_scan(&listing, paths, error);

	if (scanned)
		*bytes = listing.bytes;
	listing_finish(&listing);
	return scanned;
}

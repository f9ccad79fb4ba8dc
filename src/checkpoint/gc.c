#include "checkpoint/gc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/units.h"

#include <dirent.h>
#include <fts.h>
#include <inttypes.h>
#include <openssl/crypto.h>
#include <string.h>
#include <sys/statvfs.h>

#define BYTES_OF_A_NAME (4 * KIB)

static uint64_t bytes_on_disk(const char *directory)
{
	char *files = tree_path(directory, "");
	FTS *walk = fts_open((char *[]){files, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	uint64_t bytes = 0;

	for (const FTSENT *node; walk && (node = fts_read(walk));) {
		if (node->fts_info != FTS_F || node->fts_statp->st_nlink == 0)
			continue;
		uint64_t allocated = (uint64_t)node->fts_statp->st_blocks * 512;
		uint64_t size = (uint64_t)node->fts_statp->st_size;
		bytes += (allocated < size ? allocated : size) / node->fts_statp->st_nlink;
	}
	if (walk)
		fts_close(walk);
	free(files);
	return bytes;
}

static bool parse_revision(const char *name, struct digest *revision)
{
	size_t digits = strspn(name, "0123456789abcdef");

	return digits == 2 * DIGEST_SIZE && !name[digits] &&
	       OPENSSL_hexstr2buf_ex(revision->bytes, DIGEST_SIZE, NULL, name, '\0');
}

static void add_revision(struct checkpoint_gc *gc, const struct digest *revision,
                         const struct gc_root *gc_roots, size_t gc_root_count)
{
	struct stored_revision stored = {*revision,
	                                 .directory = tree_directory(gc->directory, revision)};

	for (size_t i = 0; i < gc_root_count; i++) {
		if (!digest_matches(revision, gc_roots[i].revision.bytes, DIGEST_SIZE))
			continue;
		stored.in_use = true;
		stored.bytes = gc_roots[i].stored_bytes;
		gc->promised_bytes += gc_roots[i].absent_bytes;
	}
	if (!stored.bytes)
		stored.bytes = bytes_on_disk(stored.directory);
	stored.last_used = tree_last_used(stored.directory);
	gc->revisions = xreallocarray(gc->revisions, gc->count + 1, sizeof(stored));
	gc->revisions[gc->count++] = stored;
}

static int compare_uses(const void *left, const void *right)
{
	const struct stored_revision *a = left;
	const struct stored_revision *b = right;

	return (a->last_used > b->last_used) - (a->last_used < b->last_used);
}

void gc_scan(struct checkpoint_gc *gc, const char *directory, const struct digest *except,
             const struct gc_root *gc_roots, size_t gc_root_count)
{
	DIR *listing = opendir(directory);
	struct digest revision;

	*gc = (struct checkpoint_gc){.directory = directory};
	if (!listing)
		return;
	for (const struct dirent *entry; (entry = readdir(listing));)
		if (parse_revision(entry->d_name, &revision) &&
		    !digest_matches(except, revision.bytes, DIGEST_SIZE))
			add_revision(gc, &revision, gc_roots, gc_root_count);
	closedir(listing);
	if (gc->count)
		qsort(gc->revisions, gc->count, sizeof(*gc->revisions), compare_uses);
}

void gc_finish(struct checkpoint_gc *gc)
{
	for (size_t i = 0; i < gc->count; i++)
		free(gc->revisions[i].directory);
	free(gc->revisions);
}

static uint64_t less(uint64_t bytes, uint64_t taken)
{
	return bytes > taken ? bytes - taken : 0;
}

static uint64_t total_bytes(const struct checkpoint_gc *gc, bool in_use)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < gc->count; i++)
		if (gc->revisions[i].in_use == in_use)
			bytes += gc->revisions[i].bytes;
	return bytes;
}

static void collect(struct checkpoint_gc *gc, uint64_t bytes)
{
	for (size_t i = 0; bytes > 0 && i < gc->count; i++) {
		const struct stored_revision *stored = &gc->revisions[i];

		if (stored->in_use)
			continue;
		log_info("removing the unused checkpoint %s (%s) to make room", stored->directory,
		         format_size(stored->bytes).text);
		directory_remove(stored->directory);
		bytes = less(bytes, stored->bytes);
	}
}

static bool fail_for_room(struct error *error, const char *where, uint64_t needed,
                          uint64_t available, const char *remedy)
{
	return fail(error,
	            "not enough room %s: the checkpoint needs %s (%" PRIu64
	            " bytes) and %s (%" PRIu64
	            " bytes) is free, counting what can be evicted; unload a model or %s",
	            where, format_size(needed).text, needed, format_size(available).text, available,
	            remedy);
}

bool gc_make_room(struct checkpoint_gc *gc, const struct checkpoint_tree *tree, uint64_t budget,
                  const struct evictable_files *evictable, struct error *error)
{
	const Kvy__Manifest *message = tree->manifest->message;
	uint64_t in_use = total_bytes(gc, true);
	uint64_t unused = total_bytes(gc, false);
	uint64_t needed = tree->absent_bytes + kvy__manifest__get_packed_size(message) +
	                  message->n_files * BYTES_OF_A_NAME;
	struct statvfs disk;

	if (statvfs(gc->directory, &disk) != 0)
		return fail(error, "cannot measure the disk of %s: %m", gc->directory);
	uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
	uint64_t attainable =
		less(available + unused + evictable->bytes(evictable->context), gc->promised_bytes);
	if (budget && tree->stored_bytes > less(budget, in_use))
		return fail_for_room(error, "under the checkpoint budget", tree->stored_bytes,
		                     less(budget, in_use), "raise KVYARD_CHECKPOINT_BUDGET");
	if (needed > attainable) {
		fail_for_room(error, "on the disk", needed, attainable, "free some space");
		return fail_within(error, "%s", gc->directory);
	}
	uint64_t over_budget = budget ? less(in_use + unused + tree->stored_bytes, budget) : 0;
	uint64_t over_disk = less(needed + gc->promised_bytes, available);
	collect(gc, over_budget > over_disk ? over_budget : over_disk);
	gc->reserved_bytes = needed;
	evictable->reserve(evictable->context, (int64_t)needed);
	return evictable->evict(evictable->context) ||
	       fail(error,
	            "%s: the checkpoint needs %s, and evicting blocks from the disk did not free "
	            "that much; see the worker's log",
	            gc->directory, format_size(needed).text);
}

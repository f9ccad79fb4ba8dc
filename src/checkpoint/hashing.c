#include "checkpoint/hashing.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_THREADS 8
/* Below this, hashing again is quicker than writing a cache entry. */
#define CACHE_MIN_BYTES MIB
#define CACHE_UNUSED_SECONDS (90 * 24 * 3600)

struct file_hashing {
	const struct checkpoint_listing *listing;
	struct manifest *manifest;
	const char *cache_directory;
	struct hash_progress *progress;
	uint8_t *wanted;            /* for each chunk, whether it must be read */
	atomic_uint_fast64_t *left; /* for each file, how many of those remain */
	atomic_uint_fast64_t next;
	atomic_bool failed;
	struct error *error; /* of the thread that set `failed` */
};

bool fail_as_changed(const struct listed_file *file, struct error *error)
{
	return fail(error,
	            "%s changed while it was being hashed or staged; add the model again once "
	            "nothing writes to it",
	            file->shown);
}

static bool check_unchanged(const struct listed_file *file, int fd, bool *touched,
                            struct error *error)
{
	struct stat status;

	if (fstat(fd, &status) != 0)
		return fail(error, "cannot read %s: %m", file->shown);
	struct stamp stamp = stamp_of(&status);
	*touched = !stamp_equals(&stamp, &file->stamp);
	return stamp_equals_but_for_ctime(&stamp, &file->stamp) || fail_as_changed(file, error);
}

bool listed_file_read(const struct listed_file *file, const struct chunk *chunk, void *data,
                      bool *touched, struct error *error)
{
	int fd = disk_open(file->location, O_RDONLY);

	if (fd < 0)
		return fail(error, "cannot read %s: %m", file->shown);
	bool whole = disk_read(fd, data, chunk->size, chunk->offset) ||
	             fail(error, "cannot read %s: %m", file->shown);
	bool unchanged = check_unchanged(file, fd, touched, error);
	close(fd);
	return whole && unchanged;
}

static char *cache_path(const struct file_hashing *hashing, const struct listed_file *file)
{
	return xformat("%s/%" PRIx64 "-%" PRIx64 ".chunks", hashing->cache_directory,
	               (uint64_t)file->device, file->stamp.inode);
}

static bool recall(const struct file_hashing *hashing, size_t index)
{
	const struct listed_file *file = &hashing->listing->files[index];
	const ProtobufCBinaryData *digests = &hashing->manifest->message->files[index]->chunks;

	if (file->stamp.size < CACHE_MIN_BYTES)
		return false;
	char *path = cache_path(hashing, file);
	struct stamp *entry = xmalloc(sizeof(*entry) + digests->len);
	bool known = record_read(path, entry, sizeof(*entry) + digests->len) &&
	             stamp_equals(entry, &file->stamp);
	if (known) {
		memcpy(digests->data, entry + 1, digests->len);
		utimensat(AT_FDCWD, path, NULL, 0);
	}
	free(entry);
	free(path);
	return known;
}

static void remember(const struct file_hashing *hashing, size_t index)
{
	const struct listed_file *file = &hashing->listing->files[index];
	const ProtobufCBinaryData *digests = &hashing->manifest->message->files[index]->chunks;
	struct error error;

	if (file->stamp.size < CACHE_MIN_BYTES)
		return;
	char *path = cache_path(hashing, file);
	struct stamp *entry = xmalloc(sizeof(*entry) + digests->len);
	*entry = file->stamp;
	memcpy(entry + 1, digests->data, digests->len);
	if (!directory_create(hashing->cache_directory, &error) ||
	    !record_write(path, entry, sizeof(*entry) + digests->len, &error))
		log_warn("%s will be hashed again next time: %s", file->shown, error.message);
	free(entry);
	free(path);
}

static void forget_unused(const char *cache_directory)
{
	DIR *directory = opendir(cache_directory);
	struct stat status;

	if (!directory)
		return;
	for (const struct dirent *entry; (entry = readdir(directory));)
		if (strstr(entry->d_name, ".chunks") &&
		    fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 &&
		    status.st_mtime < time(NULL) - CACHE_UNUSED_SECONDS)
			unlinkat(dirfd(directory), entry->d_name, 0);
	closedir(directory);
}

/*
 * A second write within one tick of the file system's clock leaves the same stamp. Once that tick
 * has passed, the stamp vouches for whatever is read.
 */
static void outwait_timestamps(const struct checkpoint_listing *listing)
{
	kvy_duration tick = 0;

	for (size_t i = 0; i < listing->count; i++) {
		const int64_t *changed = listing->files[i].stamp.changed;
		kvy_duration own = changed[1] ? 20 * MILLISECOND : 2 * SECOND;

		/* The margin allows for a file server whose clock is behind. */
		if (changed[0] > time(NULL) - 600 && own > tick)
			tick = own;
	}
	struct timespec left = {tick / SECOND, tick % SECOND};
	while (nanosleep(&left, &left) != 0 && errno == EINTR)
		continue;
}

static bool plan_file(struct file_hashing *hashing, size_t index)
{
	const struct listed_file *file = &hashing->listing->files[index];
	uint8_t *wanted = hashing->wanted + hashing->manifest->first_chunks[index];
	uint64_t skipped = file->stamp.size;
	uint64_t count = chunks_in(file->stamp.size);

	if (!recall(hashing, index)) {
		int fd = disk_open(file->location, O_RDONLY);

		if (fd < 0)
			return fail(hashing->error, "cannot read %s: %m", file->shown);
		disk_mark_data(fd, file->stamp.size, wanted, true);
		close(fd);
	}
	for (uint64_t i = 0; i < count; i++) {
		if (!wanted[i])
			continue;
		hashing->left[index]++;
		skipped -= i + 1 < count ? CHUNK_BYTES : file->stamp.size - i * CHUNK_BYTES;
	}
	hashing->progress->hashed += skipped;
	return true;
}

static bool hash_chunk(struct file_hashing *hashing, uint64_t index, void *buffer,
                       struct error *error)
{
	struct chunk chunk = manifest_chunk(hashing->manifest, index);
	const struct listed_file *file = &hashing->listing->files[chunk.file];
	bool touched;

	if (!listed_file_read(file, &chunk, buffer, &touched, error))
		return false;
	if (touched)
		return fail_as_changed(file, error);
	*chunk.digest = chunk_digest(buffer, chunk.size);
	hashing->progress->hashed += chunk.size;
	if (--hashing->left[chunk.file] == 0)
		remember(hashing, chunk.file);
	return true;
}

static void *hash_chunks(void *context)
{
	struct file_hashing *hashing = context;
	void *buffer = xmalloc(CHUNK_BYTES);
	struct error error;

	while (!hashing->failed && !hashing->progress->cancel) {
		uint64_t index = hashing->next++;

		if (index >= hashing->manifest->chunk_count)
			break;
		if (hashing->wanted[index] && !hash_chunk(hashing, index, buffer, &error) &&
		    !atomic_exchange(&hashing->failed, true))
			*hashing->error = error;
	}
	free(buffer);
	return NULL;
}

static bool hash_in_parallel(struct file_hashing *hashing)
{
	pthread_t threads[MAX_THREADS - 1];
	long processors = sysconf(_SC_NPROCESSORS_ONLN);
	size_t started = 0;

	while (started < COUNT_OF(threads) && (long)started + 1 < processors &&
	       pthread_create(&threads[started], NULL, hash_chunks, hashing) == 0)
		started++;
	hash_chunks(hashing);
	while (started > 0)
		pthread_join(threads[--started], NULL);
	return !hashing->failed;
}

/* Catches a write to a hole, to a cached file, or to one that was hashed early on. */
static bool check_all_unchanged(const struct checkpoint_listing *listing, struct error *error)
{
	for (size_t i = 0; i < listing->count; i++) {
		const struct listed_file *file = &listing->files[i];
		struct stat status;

		if (lstat(file->location, &status) != 0)
			return fail(error, "cannot read %s: %m", file->shown);
		struct stamp stamp = stamp_of(&status);
		if (!stamp_equals(&stamp, &file->stamp))
			return fail_as_changed(file, error);
	}
	return true;
}

bool hash_files(const struct checkpoint_listing *listing, struct manifest *manifest,
                const char *cache_directory, struct hash_progress *progress, struct error *error)
{
	struct file_hashing hashing = {listing,
	                               manifest,
	                               cache_directory,
	                               progress,
	                               .wanted = xcalloc(manifest->chunk_count, 1),
	                               .left = xcalloc(listing->count, sizeof(*hashing.left)),
	                               .error = error};
	bool hashed = true;

	progress->hashed = 0;
	progress->total = manifest->bytes;
	outwait_timestamps(listing);
	for (size_t i = 0; hashed && !progress->cancel && i < listing->count; i++)
		hashed = plan_file(&hashing, i);
	hashed = hashed && hash_in_parallel(&hashing) &&
	         (!progress->cancel || fail(error, "hashing was cancelled")) &&
	         check_all_unchanged(listing, error);
	forget_unused(cache_directory);
	free(hashing.wanted);
	free(hashing.left);
	return hashed;
}

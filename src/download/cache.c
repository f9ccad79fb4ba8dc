#include "download/cache.h"
#include "base/file.h"
#include "base/log.h"
#include "base/units.h"
#include "download/collection.h"
#include "download/fetch.h"
#include "download/name.h"
#include "download/pieces.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Left free for NATS and logs: this much, or a twentieth of a small disk. */
#define MAX_HEADROOM GIB
#define FORMAT_VERSION "\1" /* the first byte of the marker and of the query */
#define WAIT_MICROSECONDS 100000

struct download_lease {
	int lock; /* shared, on the entry */
	char *entry, *files, *marker, *pieces, *query;
};

/* -1 with errno set. */
static int lock_directory(const char *path, int operation)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	while (fd >= 0 && flock(fd, operation) != 0) {
		int cause = errno;

		if (cause == EINTR)
			continue;
		close(fd);
		errno = cause;
		return -1;
	}
	return fd;
}

/* A forked child shares the lock until it executes, so closing alone may not release it. */
static void unlock_directory(int fd)
{
	if (fd < 0)
		return;
	flock(fd, LOCK_UN);
	close(fd);
}

/* Of the downloaded files: their sizes, or the disk that they take. */
static uint64_t measure(const char *entry, bool allocated)
{
	char *path = xformat("%s/files", entry);
	FTS *walk = fts_open((char *[]){path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	uint64_t bytes = 0;

	for (const FTSENT *node; walk && (node = fts_read(walk));)
		if (node->fts_info == FTS_F)
			bytes += (uint64_t)(allocated ? node->fts_statp->st_blocks * 512
			                              : node->fts_statp->st_size);
	if (walk)
		fts_close(walk);
	free(path);
	return bytes;
}

static bool read_entry(const struct download_cache *cache, const char *key,
                       struct cached_download *entry)
{
	char *path = xformat("%s/%s", cache->directory, key), *marker = xformat("%s/whole", path);
	struct stat status;
	bool exists = lstat(path, &status) == 0 && S_ISDIR(status.st_mode);

	if (exists) {
		int lock = lock_directory(path, LOCK_EX | LOCK_NB);

		*entry = (struct cached_download){.bytes = measure(path, false),
		                                  .used = status.st_mtime,
		                                  .is_whole = lstat(marker, &status) == 0,
		                                  .is_leased = lock < 0};
		memcpy(entry->key.text, key, sizeof(entry->key.text));
		unlock_directory(lock);
	}
	free(marker);
	free(path);
	return exists;
}

/* The marker goes first, so that a kill cannot leave a part that looks whole. */
static void evict(const struct download_cache *cache, const struct cached_download *entry)
{
	char *path = xformat("%s/%s", cache->directory, entry->key.text);
	char *marker = xformat("%s/whole", path);

	unlink(marker);
	directory_remove(path);
	log_info("removed the download %s, of %s", path, format_size(entry->bytes).text);
	free(marker);
	free(path);
}

/* Under the cache's lock, so no lease begins meanwhile. except is a key, or "". */
static enum collection_result collect(const struct download_cache *cache, const char *except,
                                      const struct words *referenced,
                                      const struct collection_demand *demand, bool *has_garbage)
{
	DIR *directory = opendir(cache->directory);
	struct cached_download *entries = xmalloc(sizeof(*entries));
	size_t count = 0;

	for (const struct dirent *item; directory && (item = readdir(directory));) {
		if (!text_is_hex(item->d_name, REMOTE_KEY_LENGTH) ||
		    strcmp(item->d_name, except) == 0 ||
		    !read_entry(cache, item->d_name, &entries[count]))
			continue;
		entries[count++].is_referenced =
			words_contain(referenced->items, referenced->count, item->d_name);
		entries = xreallocarray(entries, count + 1, sizeof(*entries));
	}
	if (directory)
		closedir(directory);
	enum collection_result result = collection_plan(entries, count, demand);
	for (size_t i = 0; i < count; i++) {
		if (entries[i].is_evicted)
			evict(cache, &entries[i]);
		else
			*has_garbage |= collection_is_garbage(&entries[i], demand->now);
	}
	free(entries);
	return result;
}

bool download_cache_collect(const struct download_cache *cache, const struct words *referenced)
{
	const struct collection_demand demand = {cache->budget, .now = clock_unix_ms() / 1000};
	int lock = lock_directory(cache->directory, LOCK_EX);
	bool has_garbage = false;

	if (lock >= 0)
		collect(cache, "", referenced, &demand, &has_garbage);
	unlock_directory(lock);
	return !has_garbage;
}

static bool make_room(const struct download_cache *cache, const char *entry, uint64_t bytes,
                      const struct words *referenced, struct error *error)
{
	struct collection_demand demand = {cache->budget, bytes, .now = clock_unix_ms() / 1000};
	uint64_t needed = bytes - MIN(bytes, measure(entry, true));
	struct statvfs disk;
	bool has_garbage = false;

	if (statvfs(cache->directory, &disk) != 0)
		return fail(error, "cannot measure %s: %m", cache->directory);
	uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
	room -= MIN(room, MIN(MAX_HEADROOM, (uint64_t)disk.f_blocks * disk.f_frsize / 20));
	demand.shortfall = needed - MIN(needed, room);
	enum collection_result result =
		collect(cache, basename(entry), referenced, &demand, &has_garbage);
	if (result == COLLECTION_OVER_BUDGET)
		return fail(error,
		            "there is no room for its %s in the frontend's --download-budget "
		            "(KVYARD_DOWNLOAD_BUDGET) of %s%s",
		            format_size(bytes).text, format_size(cache->budget).text,
		            bytes > cache->budget ? "" : ", beside the downloads that are in use");
	return result == COLLECTION_FITS ||
	       fail(error,
	            "there is no room on the frontend's disk: it needs %s, and %s has %s to spare; "
	            "free some, or make that a link to a larger disk",
	            format_size(needed).text, cache->directory, format_size(room).text);
}

static bool has_every_file(const struct download_lease *lease, const Kvy__Remote *remote)
{
	bool present = true;

	for (size_t i = 0; present && i < remote->n_files; i++) {
		char *path = xformat("%s/%s", lease->files, remote->files[i]->name);
		struct stat status;

		present = lstat(path, &status) == 0 && S_ISREG(status.st_mode) &&
		          (uint64_t)status.st_size == remote->files[i]->size;
		free(path);
	}
	return present;
}

/* Allocated now, so that the disk cannot fill halfway and the next download sees what is left. */
static bool allocate_file(const char *directory, const Kvy__RemoteFile *file, struct error *error)
{
	char *path = xformat("%s/%s", directory, file->name);
	char *parent =
		xformat("%s/%.*s", directory, (int)(basename(file->name) - file->name), file->name);
	bool created = directory_create(parent, error);
	int fd = created ? open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600) : -1;

	created = created && ((fd >= 0 &&
	                       (!file->size || fallocate(fd, 0, 0, (off_t)file->size) == 0 ||
	                        errno == EOPNOTSUPP) &&
	                       ftruncate(fd, (off_t)file->size) == 0) ||
	                      fail(error, "cannot allocate %s: %m", path));
	if (fd >= 0)
		close(fd);
	free(parent);
	free(path);
	return created;
}

void download_lease_discard(struct download_lease *lease)
{
	unlink(lease->pieces);
	unlink(lease->marker);
}

static bool allocate(struct download_lease *lease, const struct download_cache *cache,
                     const Kvy__Remote *remote, const struct words *referenced, struct error *error)
{
	if (has_every_file(lease, remote))
		return true;
	bool allocated = make_room(cache, lease->entry, remote_bytes(remote), referenced, error);

	download_lease_discard(lease);
	for (size_t i = 0; allocated && i < remote->n_files; i++)
		allocated = allocate_file(lease->files, remote->files[i], error);
	if (!allocated)
		directory_remove(lease->entry);
	return allocated;
}

char *download_cache_marker(const struct download_cache *cache, const Kvy__Remote *remote)
{
	return xformat("%s/%s/whole", cache->directory, remote_key(remote).text);
}

static bool save_query(const struct download_lease *lease, const char *query, struct error *error)
{
	char *text = xformat(FORMAT_VERSION "%s", query);
	bool saved = file_replace(lease->query, text, strlen(text), error);

	free(text);
	return saved;
}

struct download_lease *download_cache_reserve(const struct download_cache *cache,
                                              const Kvy__Remote *remote, const char *query,
                                              const struct words *referenced, struct error *error)
{
	if (!remote_check(remote, error) || !directory_create(cache->directory, error))
		return NULL;
	struct download_lease *lease = xmalloc(sizeof(*lease));
	char *entry = xformat("%s/%s", cache->directory, remote_key(remote).text);
	int lock = lock_directory(cache->directory, LOCK_EX);

	*lease = (struct download_lease){.lock = -1,
	                                 .entry = entry,
	                                 .files = xformat("%s/files", entry),
	                                 .marker = xformat("%s/whole", entry),
	                                 .pieces = xformat("%s/pieces", entry),
	                                 .query = xformat("%s/query", entry)};
	bool reserved = (lock >= 0 || fail(error, "cannot lock %s: %m", cache->directory)) &&
	                allocate(lease, cache, remote, referenced, error) &&
	                (!query || save_query(lease, query, error)) &&
	                ((lease->lock = lock_directory(entry, LOCK_SH)) >= 0 ||
	                 fail(error, "cannot lock %s: %m", entry));
	unlock_directory(lock);
	if (!reserved) {
		download_lease_release(lease);
		return NULL;
	}
	futimens(lease->lock, NULL);
	return lease;
}

void download_lease_release(struct download_lease *lease)
{
	if (!lease)
		return;
	unlock_directory(lease->lock);
	free(lease->entry);
	free(lease->files);
	free(lease->marker);
	free(lease->pieces);
	free(lease->query);
	free(lease);
}

const char *download_lease_directory(const struct download_lease *lease)
{
	return lease->files;
}

/* The other's progress is reported as this one's. */
static int await_turn(const struct download_lease *lease, const Kvy__Remote *remote,
                      struct remote_progress *progress, struct error *error)
{
	int lock;

	while ((lock = lock_directory(lease->files, LOCK_EX | LOCK_NB)) < 0 &&
	       errno == EWOULDBLOCK && !*progress->cancel) {
		uint64_t done = pieces_peek(lease->pieces, remote_count_pieces(remote));

		progress->moved += done - MIN(done, progress->done);
		progress->done = done;
		usleep(WAIT_MICROSECONDS);
	}
	if (lock < 0)
		error_format(error, "cannot lock %s: %m", lease->files);
	return lock;
}

static bool fetch_files(const struct download_lease *lease, const Kvy__Remote *remote,
                        struct remote_progress *progress, struct error *error)
{
	char *query =
		remote->has_query ? file_read(lease->query, MAX_REMOTE_NAME, NULL, error) : NULL;
	const struct remote_target target = {lease->files, lease->pieces,
	                                     query && *query == *FORMAT_VERSION ? query + 1 : NULL};
	bool fetched = (!remote->has_query || target.query ||
	                fail(error, "its URL had a query, which only the frontend that was given "
	                            "it keeps; run `kvyard model add` again")) &&
	               remote_fetch(remote, &target, progress, error) &&
	               file_replace(lease->marker, FORMAT_VERSION, 1, error);

	free(query);
	return fetched;
}

static bool is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec > b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec > b.tv_nsec);
}

/* A file that was written since is verified again, or with no hash downloaded again. */
static bool is_whole(const struct download_lease *lease, const Kvy__Remote *remote)
{
	struct stat marker, status;
	bool whole = true;

	if (lstat(lease->marker, &marker) != 0)
		return false;
	for (size_t i = 0; i < remote->n_files; i++) {
		char *path = xformat("%s/%s", lease->files, remote->files[i]->name);

		if (lstat(path, &status) != 0 || is_later(status.st_mtim, marker.st_mtim)) {
			whole = false;
			if (remote->files[i]->hash == KVY__REMOTE_FILE__HASH__NONE)
				unlink(lease->pieces);
			unlink(lease->marker);
		}
		free(path);
	}
	return whole;
}

bool download_lease_fetch(struct download_lease *lease, const Kvy__Remote *remote,
                          struct remote_progress *progress, struct error *error)
{
	int lock = await_turn(lease, remote, progress, error);
	bool fetched = lock >= 0 &&
	               (is_whole(lease, remote) || fetch_files(lease, remote, progress, error));

	unlock_directory(lock);
	if (fetched)
		progress->done = remote_bytes(remote);
	return fetched;
}

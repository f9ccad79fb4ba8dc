#include "checkpoint/cache.h"
#include "base/file.h"
#include "loop/pool.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#define WINDOW_SLOTS 8
/* Each gets a slot even when that widens the window; any more wait their turn. */
#define MAX_RUNNING_TRANSFERS 16
#define POOL_THREADS 6

void checkpoint_cache_wake(struct checkpoint_cache *cache)
{
	timer_once(cache->turn, 0);
}

void checkpoint_cache_submit(struct checkpoint_cache *cache, loop_task *work, loop_task *done,
                             void *context)
{
	/*
	 * Every job but one admission and one sync holds a slot, and the queue has room for them
	 * all.
	 */
	if (!pool_submit(cache->pool, work, done, context))
		abort();
}

void checkpoint_cache_reserve(struct checkpoint_cache *cache)
{
	const struct checkpoint_transfer *transfer;
	uint64_t absent = 0;

	DL_FOREACH (cache->transfers, transfer)
		absent += transfer->absent_bytes;
	cache->evictable.reserve(cache->evictable.context,
	                         (int64_t)absent - (int64_t)cache->reserved_bytes);
	cache->reserved_bytes = absent;
}

static void remove_transfer(struct checkpoint_transfer *transfer)
{
	transfer_reset(transfer);
	DL_DELETE(transfer->cache->transfers, transfer);
	manifest_free(transfer->sealed);
	free(transfer->directory);
	free(transfer);
}

static bool needs_slots(const struct checkpoint_transfer *transfer)
{
	return transfer->phase == TRANSFER_FETCHING_MANIFEST ||
	       transfer->phase == TRANSFER_FILLING || transfer->phase == TRANSFER_SEALING;
}

static void take_turn(void *context)
{
	struct checkpoint_cache *cache = context;
	struct checkpoint_transfer *transfer, *following;
	size_t running = 0;
	size_t rank = 0;

	checkpoint_cache_reserve(cache);
	DL_FOREACH (cache->transfers, transfer)
		running += needs_slots(transfer) && running < MAX_RUNNING_TRANSFERS;
	size_t window = running > WINDOW_SLOTS ? running : WINDOW_SLOTS;
	DL_FOREACH_SAFE (cache->transfers, transfer, following) {
		size_t share = 0;

		if (needs_slots(transfer) && rank < running)
			share = (window + rank++) / running;
		transfer_advance(transfer, share,
		                 window > cache->slots ? window - cache->slots : 0);
		if (!transfer->stagings && transfer->phase == TRANSFER_IDLE)
			remove_transfer(transfer);
	}
}

static uint64_t no_bytes(UNUSED void *context)
{
	return 0;
}

static void reserve_nothing(UNUSED void *context, UNUSED int64_t change)
{
}

static bool evict_nothing(UNUSED void *context)
{
	return true;
}

void checkpoint_cache_set_evictable(struct checkpoint_cache *cache,
                                    const struct evictable_files *evictable)
{
	cache->evictable = *evictable;
}

struct checkpoint_cache *checkpoint_cache_open(struct loop *loop, const char *directory,
                                               uint64_t budget, struct error *error)
{
	int lock = directory_lock(directory, error);

	if (lock < 0)
		return NULL;
	char *absolute = realpath(directory, NULL);
	if (!absolute) {
		error_format(error, "cannot resolve %s: %m", directory);
		close(lock);
		return NULL;
	}
	struct checkpoint_cache *cache = xmalloc(sizeof(*cache));
	*cache = (struct checkpoint_cache){
		loop,
		absolute,
		lock,
		budget,
		.pool = pool_create(loop, POOL_THREADS, MAX_RUNNING_TRANSFERS + 2),
		.turn = timer_new(loop, take_turn, cache),
		.evictable = {no_bytes, reserve_nothing, evict_nothing, NULL}};
	return cache;
}

size_t checkpoint_cache_list(const struct checkpoint_cache *cache, uint64_t *revisions,
                             size_t capacity)
{
	DIR *directory = opendir(cache->directory);
	size_t count = 0;

	if (!directory)
		return 0;
	for (const struct dirent *entry; count < capacity && (entry = readdir(directory));) {
		char start[17] = "";

		if (strlen(entry->d_name) == 2 * DIGEST_SIZE)
			revisions[count++] = strtoull(memcpy(start, entry->d_name, 16), NULL, 16);
	}
	closedir(directory);
	return count;
}

void checkpoint_cache_close(struct checkpoint_cache *cache)
{
	struct checkpoint_transfer *transfer, *following;

	if (!cache)
		return;
	pool_destroy(cache->in_place_pool);
	pool_destroy(cache->pool);
	DL_FOREACH_SAFE (cache->transfers, transfer, following)
		remove_transfer(transfer);
	cache->evictable.reserve(cache->evictable.context, -(int64_t)cache->reserved_bytes);
	timer_free(cache->turn);
	close(cache->lock);
	free(cache->directory);
	free(cache);
}

static struct checkpoint_transfer *find_transfer(const struct checkpoint_cache *cache,
                                                 const struct digest *revision)
{
	struct checkpoint_transfer *transfer;

	DL_FOREACH (cache->transfers, transfer)
		if (digest_matches(revision, transfer->revision.bytes, DIGEST_SIZE))
			break;
	return transfer;
}

void checkpoint_cache_attach(struct checkpoint_cache *cache, struct staging *staging,
                             const struct digest *revision)
{
	struct checkpoint_transfer *transfer = find_transfer(cache, revision);

	if (!transfer) {
		transfer = xmalloc(sizeof(*transfer));
		*transfer = (struct checkpoint_transfer){cache, *revision,
		                                         tree_directory(cache->directory, revision),
		                                         .id = random_u64()};
		DL_APPEND(cache->transfers, transfer);
	}
	staging->transfer = transfer;
	DL_APPEND(transfer->stagings, staging);
	checkpoint_cache_wake(cache);
}

size_t checkpoint_cache_revisions(const struct checkpoint_cache *cache,
                                  struct cached_revision *revisions, size_t capacity)
{
	const struct checkpoint_transfer *transfer;
	size_t count = 0;

	DL_FOREACH (cache->transfers, transfer)
		if (transfer->stagings && count < capacity)
			revisions[count++] =
				(struct cached_revision){&transfer->revision, transfer->id,
			                                 transfer->sealed || transfer->succeeded};
	return count;
}

enum presence checkpoint_cache_find(const struct checkpoint_cache *cache,
                                    const struct digest *revision, uint64_t chunk,
                                    struct extent *extent)
{
	const struct checkpoint_transfer *transfer = find_transfer(cache, revision);

	if (!transfer)
		return PRESENCE_NONE;
	/* Until it is admitted, the tree belongs to the pool. */
	const struct checkpoint_tree *tree =
		transfer->phase >= TRANSFER_FILLING ? transfer->tree : NULL;
	const struct manifest *manifest = tree ? tree->manifest : transfer->sealed;
	if (manifest && chunk >= manifest->chunk_count)
		return PRESENCE_NONE;
	if (!manifest || (tree && tree->chunks[chunk] != CHUNK_HELD))
		return transfer_leader(transfer) ? PRESENCE_COMING : PRESENCE_NONE;
	struct chunk found = manifest_chunk(manifest, chunk);
	*extent = (struct extent){
		tree_path(transfer->directory, manifest->message->files[found.file]->path),
		found.offset, .size = found.size};
	return PRESENCE_HERE;
}

static void report(void *context)
{
	const struct staging *staging = context;
	/* The watcher may release the staging and go on using the text. */
	char *failure = staging->failure ? xstrdup(staging->failure) : NULL;

	staging->watcher.done(staging->watcher.context, failure);
	free(failure);
}

struct staging *staging_start(struct checkpoint_cache *cache, const struct digest *revision,
                              const struct checkpoint_paths *origin,
                              const struct chunk_downloader *downloader,
                              const struct staging_watcher *watcher)
{
	struct staging *staging = xmalloc(sizeof(*staging));

	*staging = (struct staging){.downloader = *downloader,
	                            .watcher = *watcher,
	                            .report = timer_new(cache->loop, report, staging)};
	if (!in_place_start(cache, staging, revision, origin))
		checkpoint_cache_attach(cache, staging, revision);
	return staging;
}

static void record_success(struct staging *staging)
{
	const struct checkpoint_transfer *transfer = staging->transfer;
	const struct manifest *manifest = transfer->tree->manifest;

	staging->bytes = manifest->bytes;
	staging->entry_count = manifest->message->n_entries;
	staging->entries = xcalloc(staging->entry_count, sizeof(char *));
	for (size_t i = 0; i < staging->entry_count; i++)
		staging->entries[i] = tree_path(transfer->directory, manifest->message->entries[i]);
}

void staging_end(struct staging *staging, const char *failure)
{
	if (staging->ended)
		return;
	staging->bytes = staging_bytes(staging);
	staging->ended = true;
	if (failure)
		staging->failure = xstrdup(failure);
	else
		record_success(staging);
	timer_once(staging->report, 0);
	checkpoint_cache_wake(staging->transfer->cache);
}

void staging_release(struct staging *staging)
{
	if (!staging)
		return;
	if (staging->in_place) {
		in_place_release(staging->in_place);
	} else {
		fetches_withdraw(staging);
		DL_DELETE(staging->transfer->stagings, staging);
		tree_mark_used(staging->transfer->directory);
		checkpoint_cache_wake(staging->transfer->cache);
	}
	timer_free(staging->report);
	for (size_t i = 0; i < staging->entry_count; i++)
		free(staging->entries[i]);
	free(staging->entries);
	free(staging->failure);
	free(staging->trouble);
	free(staging);
}

uint64_t staging_bytes(const struct staging *staging)
{
	if (staging->in_place)
		return in_place_bytes(staging->in_place);
	if (staging->ended || staging->transfer->phase == TRANSFER_STOPPING)
		return staging->bytes;
	return staging->transfer->held_bytes;
}

const char *staging_trouble(const struct staging *staging)
{
	return staging->ended || staging->in_place ? NULL
	                                           : transfer_leader(staging->transfer)->trouble;
}

const char *staging_entry(const struct staging *staging, size_t index)
{
	if (staging->in_place)
		return in_place_entry(staging->in_place, index);
	return index < staging->entry_count ? staging->entries[index] : NULL;
}

#include "checkpoint/cache.h"

#include <inttypes.h>
#include <string.h>
#include <utlist.h>

#define MAX_BAD_COPIES 4
#define FIRST_PAUSE (50 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)

enum fetch_state {
	FETCH_UNASKED,
	FETCH_ASKED,
	FETCH_PAUSED,
	FETCH_ON_POOL,
};

enum fetch_outcome {
	OUTCOME_HELD,
	OUTCOME_NOT_HERE,
	OUTCOME_BAD_COPY,
	OUTCOME_FAILED,
};

/* One slot of the window: a chunk that is looked for here, then asked of a downloader. */
struct fetch {
	struct checkpoint_transfer *transfer;
	uint64_t index;
	struct chunk chunk;
	enum chunk_state found; /* before it was claimed */
	enum fetch_state state;
	struct staging *asker; /* whose downloader has the question, or gave the last answer */
	void *handle;
	struct timer *retry;
	kvy_duration pause;
	unsigned bad_copies;
	void *data;
	size_t size;
	enum fetch_outcome outcome;
	struct error error;
	struct fetch *prev, *next;
};

static void withdraw(struct fetch *fetch)
{
	if (fetch->state == FETCH_ASKED)
		fetch->asker->downloader.cancel(fetch->asker->downloader.context, fetch->handle);
	if (fetch->state != FETCH_ON_POOL)
		fetch->state = FETCH_UNASKED;
	timer_stop(fetch->retry);
	fetch->asker = NULL;
	fetch->bad_copies = 0;
}

static void vacate(struct fetch *fetch)
{
	struct checkpoint_transfer *transfer = fetch->transfer;

	DL_DELETE(transfer->fetches, fetch);
	transfer->fetch_count--;
	transfer->cache->slots--;
	checkpoint_cache_wake(transfer->cache);
	timer_free(fetch->retry);
	free(fetch);
}

static void give_up(struct fetch *fetch)
{
	struct checkpoint_transfer *transfer = fetch->transfer;

	withdraw(fetch);
	if (fetch->index != FETCH_MANIFEST) {
		transfer->tree->chunks[fetch->index] = fetch->found;
		if (fetch->index < transfer->next_chunk)
			transfer->next_chunk = fetch->index;
	}
	vacate(fetch);
}

static void ask_again(void *context)
{
	struct fetch *fetch = context;

	fetch->state = FETCH_UNASKED;
	checkpoint_cache_wake(fetch->transfer->cache);
}

static const char *file_name(const struct fetch *fetch)
{
	return fetch->transfer->tree->manifest->message->files[fetch->chunk.file]->path;
}

/* For the caller to free. */
static char *explain(const struct fetch *fetch, const char *cause)
{
	if (fetch->index == FETCH_MANIFEST)
		return xformat("cannot fetch the manifest: %s", cause);
	/* The operator knows a file without the number of its entry. */
	const char *slash = strchr(file_name(fetch), '/');
	return xformat("cannot fetch %s at byte %" PRIu64 ": %s",
	               slash ? slash + 1 : file_name(fetch), fetch->chunk.offset, cause);
}

void fetch_fail(struct fetch *fetch, const char *cause, bool final)
{
	char *message = explain(fetch, cause);

	if (final) {
		staging_end(fetch->asker, message);
		free(message);
		ask_again(fetch);
		return;
	}
	free(fetch->asker->trouble);
	fetch->asker->trouble = message;
	fetch->state = FETCH_PAUSED;
	timer_once(fetch->retry, fetch->pause);
	fetch->pause = 2 * fetch->pause < LONGEST_PAUSE ? 2 * fetch->pause : LONGEST_PAUSE;
}

static void hold(struct fetch *fetch)
{
	struct checkpoint_transfer *transfer = fetch->transfer;

	if (fetch->asker) {
		free(fetch->asker->trouble);
		fetch->asker->trouble = NULL;
	}
	if (fetch->index == FETCH_MANIFEST) {
		transfer->manifest = fetch->data;
		transfer->manifest_size = fetch->size;
	} else {
		transfer->tree->chunks[fetch->index] = CHUNK_HELD;
		transfer->held_bytes += fetch->chunk.size;
		if (fetch->found == CHUNK_ABSENT)
			transfer->absent_bytes -= fetch->chunk.size;
	}
	vacate(fetch);
}

static void on_worked(void *context)
{
	struct fetch *fetch = context;

	ask_again(fetch);
	if (fetch->outcome == OUTCOME_HELD)
		hold(fetch);
	else if (fetch->outcome == OUTCOME_FAILED)
		transfer_end(fetch->transfer, fetch->error.message);
	else if (fetch->outcome == OUTCOME_BAD_COPY && fetch->asker)
		fetch_fail(fetch,
		           "what arrives does not match its SHA-256; the source has changed, or "
		           "something on the way corrupts it",
		           ++fetch->bad_copies == MAX_BAD_COPIES);
}

static enum fetch_outcome write_chunk(struct fetch *fetch, const void *data)
{
	return tree_write(fetch->transfer->tree, &fetch->chunk, data, &fetch->error)
	               ? OUTCOME_HELD
	               : OUTCOME_FAILED;
}

static void store_chunk(void *context)
{
	struct fetch *fetch = context;

	fetch->outcome = chunk_matches(&fetch->chunk, fetch->data, fetch->size)
	                         ? write_chunk(fetch, fetch->data)
	                         : OUTCOME_BAD_COPY;
	free(fetch->data);
}

static void store_verified_chunk(void *context)
{
	struct fetch *fetch = context;

	fetch->outcome = write_chunk(fetch, fetch->data);
	free(fetch->data);
}

static void verify_manifest(void *context)
{
	struct fetch *fetch = context;
	struct digest digest = digest_of(fetch->data, fetch->size);

	fetch->outcome = OUTCOME_HELD;
	if (!fetch->data ||
	    !digest_matches(&fetch->transfer->revision, digest.bytes, DIGEST_SIZE)) {
		fetch->outcome = OUTCOME_BAD_COPY;
		free(fetch->data);
	}
}

static void work_on(struct fetch *fetch, loop_task *work)
{
	fetch->state = FETCH_ON_POOL;
	checkpoint_cache_submit(fetch->transfer->cache, work, on_worked, fetch);
}

void fetch_deliver(struct fetch *fetch, void *data, size_t size)
{
	fetch->data = data;
	fetch->size = size;
	work_on(fetch, fetch->index == FETCH_MANIFEST ? verify_manifest : store_chunk);
}

void fetch_deliver_verified(struct fetch *fetch, void *data)
{
	fetch->data = data;
	work_on(fetch, store_verified_chunk);
}

const struct chunk *fetch_chunk(const struct fetch *fetch)
{
	return &fetch->chunk;
}

static enum fetch_outcome find_here(struct fetch *fetch, const char *own, void *buffer)
{
	const struct chunk *chunk = &fetch->chunk;
	uint64_t offset;
	const char *duplicate = dedup_find(fetch->transfer->dedup, fetch->index, &offset);

	if (fetch->found == CHUNK_UNCHECKED && file_has_chunk(own, chunk->offset, chunk, buffer))
		return OUTCOME_HELD;
	if (chunk_is_blank(chunk))
		return write_chunk(fetch, memset(buffer, 0, chunk->size));
	if (duplicate && file_has_chunk(duplicate, offset, chunk, buffer))
		return write_chunk(fetch, buffer);
	return OUTCOME_NOT_HERE;
}

static void look_here(void *context)
{
	struct fetch *fetch = context;
	char *own = tree_path(fetch->transfer->directory, file_name(fetch));
	void *buffer = xmalloc(fetch->chunk.size);

	fetch->outcome = find_here(fetch, own, buffer);
	free(buffer);
	free(own);
}

void fetch_start(struct checkpoint_transfer *transfer, uint64_t chunk)
{
	struct fetch *fetch = xmalloc(sizeof(*fetch));
	uint64_t offset;

	*fetch = (struct fetch){transfer, chunk, .pause = FIRST_PAUSE,
	                        .retry = timer_new(transfer->cache->loop, ask_again, fetch)};
	DL_APPEND(transfer->fetches, fetch);
	transfer->fetch_count++;
	transfer->cache->slots++;
	if (chunk == FETCH_MANIFEST)
		return;
	fetch->chunk = manifest_chunk(transfer->tree->manifest, chunk);
	fetch->found = transfer->tree->chunks[chunk];
	transfer->tree->chunks[chunk] = CHUNK_CLAIMED;
	if (fetch->found == CHUNK_UNCHECKED || dedup_find(transfer->dedup, chunk, &offset))
		work_on(fetch, look_here);
}

void fetches_ask(struct checkpoint_transfer *transfer, struct staging *leader)
{
	struct fetch *fetch;

	DL_FOREACH (transfer->fetches, fetch) {
		if (fetch->state != FETCH_UNASKED)
			continue;
		fetch->state = FETCH_ASKED;
		fetch->asker = leader;
		fetch->handle = leader->downloader.fetch(leader->downloader.context, fetch,
		                                         &transfer->revision, fetch->index);
	}
}

void fetches_trim(struct checkpoint_transfer *transfer, size_t keep)
{
	struct fetch *fetch, *following;
	size_t place = 0;

	DL_FOREACH_SAFE (transfer->fetches, fetch, following)
		if (place++ >= keep && fetch->state != FETCH_ON_POOL)
			give_up(fetch);
}

void fetches_withdraw(struct staging *staging)
{
	struct fetch *fetch;

	DL_FOREACH (staging->transfer->fetches, fetch)
		if (fetch->asker == staging)
			withdraw(fetch);
}

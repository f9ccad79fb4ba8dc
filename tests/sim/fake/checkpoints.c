#include "fake/checkpoints.h"
#include "base/memory.h"
#include "chance.h"
#include "checkpoint/manifest.h"
#include "checkpoint/source.h"
#include "checkpoint/staging.h"
#include "fake/loop.h"

#include <assert.h>
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_DELAY (500 * MILLISECOND)

struct checkpoint_cache {
	struct loop *loop;
};

struct fetch {
	struct staging *staging;
	void *handle; /* NULL unless the downloader is being asked */
};

struct staging {
	struct sim_host *host;
	const struct sim_revision *revision;
	struct chunk_downloader downloader;
	struct staging_watcher watcher;
	struct timer *turn;
	struct fetch fetch;
	bool has_manifest, failed;
	char trouble[200];
};

struct source {
	const struct sim_revision *revision;
};

bool files_hidden[HOSTS];

/* On each host's disk, so it outlasts a restart. */
static uint8_t chunks_held[HOSTS][MAX_REVISIONS];
static size_t stagings[HOSTS];
static const struct sim_revision *seen[MAX_REVISIONS];

size_t checkpoints_in_use(const struct sim_host *host)
{
	return stagings[host->number];
}

struct checkpoint_cache *checkpoint_cache_open(struct loop *loop, UNUSED const char *directory,
                                               UNUSED uint64_t budget, UNUSED struct error *error)
{
	struct checkpoint_cache *cache = xmalloc(sizeof(*cache));

	cache->loop = loop;
	return cache;
}

void checkpoint_cache_close(struct checkpoint_cache *cache)
{
	assert(!cache || stagings[cache->loop->host->number] == 0);
	free(cache);
}

size_t checkpoint_cache_list(const struct checkpoint_cache *cache, uint64_t *revisions,
                             size_t capacity)
{
	size_t count = 0;

	for (size_t i = 0; i < MAX_REVISIONS && count < capacity; i++) {
		if (!chunks_held[cache->loop->host->number][i])
			continue;
		memcpy(&revisions[count], seen[i]->digest.bytes, sizeof(*revisions));
		revisions[count] = be64toh(revisions[count]);
		count++;
	}
	return count;
}

static uint8_t *held_of(const struct staging *staging)
{
	return &chunks_held[staging->host->number][staging->revision->number];
}

static void advance(void *context)
{
	struct staging *staging = context;
	uint8_t held = *held_of(staging);

	if (staging->failed || held >= staging->revision->chunks)
		staging->watcher.done(staging->watcher.context,
		                      staging->failed ? staging->trouble : NULL);
	else
		staging->fetch.handle = staging->downloader.fetch(
			staging->downloader.context, &staging->fetch, &staging->revision->digest,
			staging->has_manifest ? held : FETCH_MANIFEST);
}

struct staging *staging_start(struct checkpoint_cache *cache, const struct digest *revision,
                              UNUSED const struct checkpoint_paths *origin,
                              const struct chunk_downloader *downloader,
                              const struct staging_watcher *watcher)
{
	struct staging *staging = xmalloc(sizeof(*staging));

	*staging = (struct staging){.host = cache->loop->host,
	                            .revision = revision_with_digest(revision),
	                            .downloader = *downloader,
	                            .watcher = *watcher,
	                            .turn = timer_new(cache->loop, advance, staging),
	                            .fetch = {.staging = staging}};
	seen[staging->revision->number] = staging->revision;
	stagings[staging->host->number]++;
	timer_once(staging->turn, MILLISECOND);
	return staging;
}

void staging_release(struct staging *staging)
{
	if (!staging)
		return;
	if (staging->fetch.handle)
		staging->downloader.cancel(staging->downloader.context, staging->fetch.handle);
	stagings[staging->host->number]--;
	timer_free(staging->turn);
	free(staging);
}

void fetch_deliver(struct fetch *fetch, void *data, size_t size)
{
	struct staging *staging = fetch->staging;

	assert(size == DIGEST_SIZE && memcmp(data, staging->revision->digest.bytes, size) == 0);
	free(data);
	fetch->handle = NULL;
	*held_of(staging) += staging->has_manifest && *held_of(staging) < staging->revision->chunks;
	staging->has_manifest = true;
	*staging->trouble = '\0';
	timer_once(staging->turn, chance_between(MILLISECOND, 200 * MILLISECOND));
}

void fetch_fail(struct fetch *fetch, const char *cause, bool final)
{
	struct staging *staging = fetch->staging;

	fetch->handle = NULL;
	staging->failed = final;
	snprintf(staging->trouble, sizeof(staging->trouble), "%s", cause);
	timer_once(staging->turn, final ? 0 : RETRY_DELAY);
}

const struct chunk *fetch_chunk(UNUSED const struct fetch *fetch)
{
	static const struct chunk chunk = {.size = DIGEST_SIZE};

	return &chunk;
}

uint64_t staging_bytes(const struct staging *staging)
{
	return staging->revision->bytes * *held_of(staging) / staging->revision->chunks;
}

const char *staging_trouble(const struct staging *staging)
{
	return *staging->trouble ? staging->trouble : NULL;
}

const char *staging_entry(const struct staging *staging, size_t index)
{
	return index == 0 ? staging->revision->path : NULL;
}

/* Every other revision, so that a restart of its engine checks the files first. */
bool staging_is_in_place(const struct staging *staging)
{
	return staging && staging->revision->number % 2;
}

bool staging_is_intact(UNUSED const struct staging *staging, UNUSED struct error *error)
{
	sim_block(chance_between(0, 20 * MILLISECOND));
	return true;
}

struct source *source_open(const struct checkpoint_paths *paths, UNUSED const char *cache_directory,
                           UNUSED struct hash_progress *progress, struct error *error)
{
	if (files_hidden[sim_current()->number]) {
		error_format(error, "%s: No such file or directory", paths->paths[0]);
		return NULL;
	}
	struct source *source = xmalloc(sizeof(*source));

	sim_block(chance_between(MILLISECOND, 300 * MILLISECOND));
	source->revision = revision_at(paths->paths[0]);
	return source;
}

void source_close(struct source *source)
{
	free(source);
}

const struct digest *source_revision(const struct source *source)
{
	return &source->revision->digest;
}

uint64_t source_bytes(const struct source *source)
{
	return source->revision->bytes;
}

const void *source_manifest(const struct source *source, size_t *size)
{
	*size = DIGEST_SIZE;
	return source->revision->digest.bytes;
}

void *source_read_chunk(struct source *source, UNUSED uint64_t index, size_t *size,
                        UNUSED struct error *error)
{
	*size = DIGEST_SIZE;
	return memcpy(xmalloc(DIGEST_SIZE), source->revision->digest.bytes, DIGEST_SIZE);
}

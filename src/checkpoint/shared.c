/* A revision on storage that the worker shares with the frontend, used where it lies. */
#include "base/log.h"
#include "checkpoint/cache.h"
#include "checkpoint/source.h"
#include "loop/pool.h"

#define THREADS 4 /* checkpoints at once; each has threads of its own */
#define MAX_QUEUED 1024

struct inspection {
	struct checkpoint_cache *cache;
	struct staging *staging; /* NULL once it has been released */
	struct digest revision;
	char **paths;
	size_t count;
	struct hash_progress progress;
	bool working;
	struct source *source; /* only if it is the revision */
	struct error error;
};

void checkpoint_cache_share(struct checkpoint_cache *cache, const char *roots)
{
	if (!roots || !*roots)
		return;
	cache->shared_roots = roots;
	cache->inspectors = pool_create(cache->loop, THREADS, MAX_QUEUED);
}

static void destroy(struct inspection *inspection)
{
	source_close(inspection->source);
	for (size_t i = 0; i < inspection->count; i++)
		free(inspection->paths[i]);
	free(inspection->paths);
	free(inspection);
}

static void inspect(void *context)
{
	struct inspection *inspection = context;
	const struct checkpoint_paths paths = {(const char *const *)inspection->paths,
	                                       inspection->count, inspection->cache->shared_roots};
	char *cache = xformat("%s/hashes", inspection->cache->directory);
	struct source *source =
		source_open(&paths, cache, &inspection->progress, &inspection->error);

	free(cache);
	if (source &&
	    digest_matches(source_revision(source), inspection->revision.bytes, DIGEST_SIZE)) {
		inspection->source = source;
	} else if (source) {
		error_format(&inspection->error, "here it is not the model's revision");
		source_close(source);
	}
}

static void on_inspected(void *context)
{
	struct inspection *inspection = context;
	struct staging *staging = inspection->staging;

	inspection->working = false;
	if (staging && inspection->source) {
		log_info("using %s in place", inspection->paths[0]);
		staging->ended = true;
		timer_once(staging->report, 0);
		return;
	}
	if (staging) {
		log_info("staging a copy of %s: %s", inspection->paths[0],
		         inspection->error.message);
		staging->inspection = NULL;
		checkpoint_cache_enlist(inspection->cache, staging, &inspection->revision);
	}
	destroy(inspection);
}

bool inspection_start(struct checkpoint_cache *cache, struct staging *staging,
                      const struct digest *revision, const struct checkpoint_paths *origin)
{
	if (!cache->inspectors || !origin)
		return false;
	struct inspection *inspection = xmalloc(sizeof(*inspection));
	*inspection = (struct inspection){cache,         staging,
	                                  *revision,     xcalloc(origin->count, sizeof(char *)),
	                                  origin->count, .working = true};
	for (size_t i = 0; i < origin->count; i++)
		inspection->paths[i] = xstrdup(origin->paths[i]);
	if (!pool_submit(cache->inspectors, inspect, on_inspected, inspection)) {
		destroy(inspection);
		return false;
	}
	staging->inspection = inspection;
	return true;
}

void inspection_release(struct inspection *inspection)
{
	inspection->staging = NULL;
	inspection->progress.cancel = true;
	if (!inspection->working)
		destroy(inspection);
}

uint64_t inspection_bytes(const struct inspection *inspection)
{
	return inspection->progress.hashed;
}

const char *inspection_entry(const struct inspection *inspection, size_t index)
{
	return inspection->working ? NULL : source_entry(inspection->source, index);
}

bool staging_is_intact(const struct staging *staging, struct error *error)
{
	return !staging || !staging->inspection ||
	       source_is_unchanged(staging->inspection->source, error);
}

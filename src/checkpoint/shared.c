/* A revision on storage that the worker shares with the frontend, used where it lies. */
#include "base/log.h"
#include "checkpoint/cache.h"
#include "checkpoint/source.h"
#include "loop/pool.h"

#define THREADS 4 /* checkpoints at once; each has threads of its own */
#define MAX_QUEUED 1024

struct in_place_check {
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
	cache->in_place_pool = pool_create(cache->loop, THREADS, MAX_QUEUED);
}

static void destroy(struct in_place_check *in_place)
{
	source_close(in_place->source);
	for (size_t i = 0; i < in_place->count; i++)
		free(in_place->paths[i]);
	free(in_place->paths);
	free(in_place);
}

static void check_in_place(void *context)
{
	struct in_place_check *in_place = context;
	const struct checkpoint_paths paths = {(const char *const *)in_place->paths,
	                                       in_place->count, in_place->cache->shared_roots};
	char *cache = xformat("%s/hashes", in_place->cache->directory);
	struct source *source = source_open(&paths, cache, &in_place->progress, &in_place->error);

	free(cache);
	if (source &&
	    digest_matches(source_revision(source), in_place->revision.bytes, DIGEST_SIZE)) {
		in_place->source = source;
	} else if (source) {
		error_format(&in_place->error, "here it is not the model's revision");
		source_close(source);
	}
}

static void on_checked(void *context)
{
	struct in_place_check *in_place = context;
	struct staging *staging = in_place->staging;

	in_place->working = false;
	if (staging && in_place->source) {
		log_info("using %s in place", in_place->paths[0]);
		staging->ended = true;
		timer_once(staging->report, 0);
		return;
	}
	if (staging) {
		log_info("staging a copy of %s: %s", in_place->paths[0], in_place->error.message);
		staging->in_place = NULL;
		checkpoint_cache_attach(in_place->cache, staging, &in_place->revision);
	}
	destroy(in_place);
}

bool in_place_start(struct checkpoint_cache *cache, struct staging *staging,
                    const struct digest *revision, const struct checkpoint_paths *origin)
{
	if (!cache->in_place_pool || !origin)
		return false;
	struct in_place_check *in_place = xmalloc(sizeof(*in_place));
	*in_place = (struct in_place_check){cache,         staging,
	                                    *revision,     xcalloc(origin->count, sizeof(char *)),
	                                    origin->count, .working = true};
	for (size_t i = 0; i < origin->count; i++)
		in_place->paths[i] = xstrdup(origin->paths[i]);
	if (!pool_submit(cache->in_place_pool, check_in_place, on_checked, in_place)) {
		destroy(in_place);
		return false;
	}
	staging->in_place = in_place;
	return true;
}

void in_place_release(struct in_place_check *in_place)
{
	in_place->staging = NULL;
	in_place->progress.cancel = true;
	if (!in_place->working)
		destroy(in_place);
}

uint64_t in_place_bytes(const struct in_place_check *in_place)
{
	return in_place->progress.hashed;
}

const char *in_place_entry(const struct in_place_check *in_place, size_t index)
{
	return in_place->working ? NULL : source_entry(in_place->source, index);
}

bool staging_is_in_place(const struct staging *staging)
{
	return staging && staging->in_place;
}

bool staging_is_intact(const struct staging *staging, struct error *error)
{
	return !staging || !staging->in_place ||
	       source_is_unchanged(staging->in_place->source, error);
}

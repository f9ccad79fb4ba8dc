#include "frontend/control/hashing.h"
#include "base/message.h"
#include "download/resolve.h"
#include "frontend/control/download_files.h"
#include "loop/pool.h"

#include <unistd.h>

#define HASHING_THREADS 8  /* checkpoints at once; each has threads of its own */
#define FETCHING_THREADS 8 /* downloads at once */
#define MAX_QUEUED 4096

struct hashers {
	struct control *control;
	char *cache;
	struct download_cache downloads;
	struct pool *pool;
	struct pool *fetchers; /* made at the first download */
};

static void open_files(struct hashing *hashing, const Kvy__ModelSpec *spec, const char *roots)
{
	const char *list[1 + MAX_ADAPTERS] = {spec->path};
	struct checkpoint_paths paths = {list, 1, roots};

	for (size_t i = 0; i < spec->n_adapters && i < MAX_ADAPTERS; i++)
		list[paths.count++] = spec->adapters[i]->path;
	hashing->source =
		source_open(&paths, hashing->hashers->cache, &hashing->progress, &hashing->error);
}

static void hash(void *context)
{
	struct hashing *hashing = context;

	open_files(hashing, hashing->spec, hashing->hashers->control->settings->model_roots);
}

static void open_download(struct hashing *hashing)
{
	const char *given = hashing->hashers->control->settings->model_roots;
	char *roots =
		given ? xformat("%s:%s", given, download_lease_directory(hashing->lease)) : NULL;
	Kvy__ModelSpec *local = download_files_localize(hashing->spec, hashing->lease);

	if (!hashing->inspect ||
	    hashing->inspect(local, roots, hashing->needs_gguf, &hashing->error))
		open_files(hashing, local, roots);
	if (hashing->inspect) {
		download_files_restore(local, hashing->spec->path, hashing->lease);
		message_free(hashing->spec);
		hashing->spec = local;
	} else {
		message_free(local);
	}
	free(roots);
}

static void fetch_and_hash(void *context)
{
	struct hashing *hashing = context;
	const Kvy__Remote *remote = hashing->spec->remote;

	hashing->lease = download_cache_reserve(&hashing->hashers->downloads, remote, NULL,
	                                        &hashing->referenced, &hashing->error);
	hashing->is_fetched =
		hashing->lease &&
		download_lease_fetch(hashing->lease, remote, &hashing->fetching, &hashing->error);
	if (hashing->is_fetched)
		open_download(hashing);
	else
		error_prefix(&hashing->error, "%.300s", hashing->spec->path);
}

static void on_hashed(void *context)
{
	struct hashing *hashing = context;

	hashing->done(hashing->context);
}

static bool submit_download(struct hashers *hashers, struct hashing *hashing)
{
	if (!hashers->fetchers) {
		remote_start_library();
		hashers->fetchers =
			pool_create(hashers->control->loop, FETCHING_THREADS, MAX_QUEUED);
	}
	hashing->fetching.cancel = &hashing->progress.cancel;
	hashing->referenced = download_files_referenced(&hashers->control->cluster);
	/* Files that are here already must not wait for other models' downloads. */
	char *marker = hashers_local_path(hashers, hashing->spec);
	struct pool *pool = path_is_readable(marker) ? hashers->pool : hashers->fetchers;
	free(marker);
	return pool_submit(pool, fetch_and_hash, on_hashed, hashing) ||
	       fail(&hashing->error, "too many downloads are waiting");
}

bool hashers_submit(struct hashers *hashers, struct hashing *hashing)
{
	hashing->hashers = hashers;
	if (hashing->spec->remote)
		return submit_download(hashers, hashing);
	return pool_submit(hashers->pool, hash, on_hashed, hashing) ||
	       fail(&hashing->error, "too many checkpoints are waiting to be hashed");
}

/* Holes take no memory, just as they take no disk. */
static uint64_t data_bytes(const struct source *source)
{
	struct error ignored;
	size_t size;
	const void *encoded = source_manifest(source, &size);
	struct manifest *manifest = manifest_decode(encoded, size, &ignored);
	uint64_t bytes = 0;

	for (uint64_t i = 0; manifest && i < manifest->chunk_count; i++) {
		struct chunk chunk = manifest_chunk(manifest, i);

		bytes += chunk_is_blank(&chunk) ? 0 : chunk.size;
	}
	manifest_free(manifest);
	return bytes;
}

void hashing_complete_spec(struct hashing *hashing)
{
	Kvy__ModelSpec *spec = hashing->spec;

	spec->revision = (ProtobufCBinaryData){
		DIGEST_SIZE,
		memcpy(xmalloc(DIGEST_SIZE), source_revision(hashing->source), DIGEST_SIZE)};
	spec->bytes = source_bytes(hashing->source);
	if (!spec->memory)
		spec->memory = data_bytes(hashing->source);
}

void hashing_finish(struct hashing *hashing)
{
	source_close(hashing->source);
	download_lease_release(hashing->lease);
	words_finish(&hashing->referenced);
	message_free(hashing->spec);
}

const struct download_cache *hashers_download_cache(const struct hashers *hashers)
{
	return &hashers->downloads;
}

bool hashers_have_fetched(const struct hashers *hashers)
{
	return hashers->fetchers != NULL;
}

char *hashers_local_path(const struct hashers *hashers, const Kvy__ModelSpec *spec)
{
	return spec->remote ? download_cache_marker(&hashers->downloads, spec->remote)
	                    : xstrdup(spec->path);
}

bool path_is_readable(const char *path)
{
	return access(path, R_OK) == 0;
}

struct hashers *hashers_create(struct control *control)
{
	struct hashers *hashers = xcalloc(1, sizeof(*hashers));

	hashers->control = control;
	hashers->cache = xformat("%s/hashes", control->settings->dir);
	char *directory = realpath(control->settings->dir, NULL);
	hashers->downloads = (struct download_cache){
		xformat("%s/downloads", directory ? directory : control->settings->dir),
		control->settings->download_budget};
	free(directory);
	hashers->pool = pool_create(control->loop, HASHING_THREADS, MAX_QUEUED);
	return hashers;
}

void hashers_destroy(struct hashers *hashers)
{
	pool_destroy(hashers->pool);
	pool_destroy(hashers->fetchers);
	free(hashers->downloads.directory);
	free(hashers->cache);
	free(hashers);
}

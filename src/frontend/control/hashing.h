/* Hashes a checkpoint off the loop, after downloading it if it is remote. */
#pragma once

#include "checkpoint/source.h"
#include "download/cache.h"
#include "frontend/control/control.h"

#define MAX_ADAPTERS 16

struct hashers *hashers_create(struct control *control);
/* Waits for every hashing, and calls its `done`. */
void hashers_destroy(struct hashers *hashers);

const struct download_cache *hashers_download_cache(const struct hashers *hashers);
/* Whether any download has begun since the start. */
bool hashers_have_fetched(const struct hashers *hashers);

/* What path_is_readable() must be able to read if the files are here; for the caller to free. */
char *hashers_local_path(const struct hashers *hashers, const Kvy__ModelSpec *spec);
/* Blocks, perhaps for long on a network mount. */
bool path_is_readable(const char *path);

/* Completes a spec from its files, or refuses them. Blocks. */
typedef bool model_inspection(Kvy__ModelSpec *spec, const char *roots, bool needs_gguf,
                              struct error *error);

/* One run of source_open() off the loop, after any download. It must stay in place until `done`. */
struct hashing {
	Kvy__ModelSpec *spec;
	model_inspection *inspect; /* optional, for a download: it replaces spec */
	bool needs_gguf;
	loop_task *done;
	void *context;
	struct hash_progress progress;
	struct source *source; /* the result; or NULL, with an error */
	struct error error;
	struct remote_progress fetching;
	atomic_bool is_fetched;

	struct hashers *hashers;
	struct download_lease *lease;
	struct words referenced;
};

/* False, with hashing->error set, when too many are waiting. */
bool hashers_submit(struct hashers *hashers, struct hashing *hashing);
/* After a success: gives the spec its revision and size, and its memory unless it has one. */
void hashing_complete_spec(struct hashing *hashing);
/* Frees the spec and the result. Safe on a zeroed one. */
void hashing_finish(struct hashing *hashing);

/* Hashes the checkpoints that this frontend can see or download, and sends them to workers. */
#pragma once

#include "checkpoint/source.h"
#include "download/cache.h"
#include "frontend/control/control.h"

#define MAX_ADAPTERS 16

struct sources *sources_create(struct control *control);
/* Opens the direct link, at the setting staging_listen. */
bool sources_listen(struct sources *sources, struct error *error);
void sources_destroy(struct sources *sources);
/* Closes those that have been idle. */
void sources_reconcile(struct sources *sources);

/* Answers METHOD_MANIFEST, METHOD_CHUNK or METHOD_REFER. */
void sources_serve(struct sources *sources, struct stream *stream, unsigned method,
                   const void *data, size_t size);
/* Bytes of the model downloaded and hashed for a fetch that is waiting; 0 when none is. */
uint64_t sources_hashed(const struct sources *sources, const Kvy__ModelSpec *spec);

const struct download_cache *sources_download_cache(const struct sources *sources);
/* Whether any download has begun since the start. */
bool sources_have_fetched(const struct sources *sources);

/* What sources_can_read() must be able to read if the files are here; for the caller to free. */
char *sources_local_path(const struct sources *sources, const Kvy__ModelSpec *spec);
/* Blocks, perhaps for long on a network mount. */
bool sources_can_read(const char *path);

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

	struct sources *sources;
	struct download_lease *lease;
	struct words referenced;
};

/* False, with hashing->error set, when too many are waiting. */
bool sources_hash(struct sources *sources, struct hashing *hashing);
/* After a success: gives the spec its revision and size, and its memory unless it has one. */
void hashing_complete_spec(struct hashing *hashing);
/* Frees the spec and the result. Safe on a zeroed one. */
void hashing_finish(struct hashing *hashing);

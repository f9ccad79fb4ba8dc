/* The checkpoints that this frontend can see: hashes them, and sends them to workers. */
#pragma once

#include "checkpoint/source.h"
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
/* How much of the model has been hashed for a fetch that is waiting; 0 when none is. */
uint64_t sources_hashed(const struct sources *sources, const Kvy__ModelSpec *spec);

/* Blocks, perhaps for long on a network mount. */
bool sources_can_read(const char *path);

/* One run of source_open() off the loop. It must stay in place until `done`. */
struct hashing {
	Kvy__ModelSpec *spec; /* the caller's */
	loop_task *done;
	void *context;
	struct hash_progress progress;
	struct source *source; /* the result, for the caller to close; or NULL, with an error */
	struct error error;
	struct sources *sources;
};

/* False, with hashing->error set, when too many are waiting. */
bool sources_hash(struct sources *sources, struct hashing *hashing);

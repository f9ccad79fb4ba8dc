/* Sends checkpoints to workers, and keeps each open while they fetch it. */
#pragma once

#include "frontend/control/hashing.h"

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

/* They last until sources_destroy(). */
struct hashers *sources_hashers(const struct sources *sources);

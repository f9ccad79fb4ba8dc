/* A downloaded model's files on this frontend. Records name them by their source, not by a path. */
#pragma once

#include "download/cache.h"
#include "frontend/state/cluster.h"

/* The keys of the downloads that any record names, for words_finish(). */
struct words download_files_referenced(const struct cluster *cluster);
/* Whether the model is downloaded, and has no adapter from this frontend's own disk. */
bool download_files_are_all(const Kvy__ModelSpec *spec);
/* A copy of the spec with this frontend's paths, for message_free(). */
Kvy__ModelSpec *download_files_localize(const Kvy__ModelSpec *spec,
                                        const struct download_lease *lease);
/* Undoes that, also for adapters that were added since. */
void download_files_restore(Kvy__ModelSpec *local, const char *pinned,
                            const struct download_lease *lease);

/* Fetches a download's files in parallel ranges, from where an earlier fetch stopped. */
#pragma once

#include "download/remote.h"

struct remote_target {
	const char *directory;   /* has every file at its full size */
	const char *pieces_path; /* see pieces.h */
	const char *query;       /* of the URL, or NULL */
};

/* True once every file is verified and synced. One caller at a time for a target. Blocks. */
bool remote_fetch(const Kvy__Remote *remote, const struct remote_target *target,
                  struct remote_progress *progress, struct error *error);
size_t remote_count_pieces(const Kvy__Remote *remote);

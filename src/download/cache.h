/*
 * Downloaded files, in one directory for each key. Its locks are the kernel's, so any number of
 * threads may use it and a kill leaves none behind. All but the paths block.
 */
#pragma once

#include "base/words.h"
#include "download/remote.h"

struct download_cache {
	char *directory;
	uint64_t budget; /* 0 for none */
};

/*
 * Makes room for the files, allocates them, and keeps them until the lease is released. referenced
 * has the keys of all that records name. query, unless NULL, is kept for later fetches.
 */
struct download_lease *download_cache_reserve(const struct download_cache *cache,
                                              const Kvy__Remote *remote, const char *query,
                                              const struct words *referenced, struct error *error);
void download_lease_release(struct download_lease *lease); /* safe on NULL */
/* Returns at once if the files are whole, and waits for another lease that is fetching them. */
bool download_lease_fetch(struct download_lease *lease, const Kvy__Remote *remote,
                          struct remote_progress *progress, struct error *error);
/* The files have proved damaged, so the next fetch starts from nothing. */
void download_lease_discard(struct download_lease *lease);
const char *download_lease_directory(const struct download_lease *lease);

/* A file that exists only while the download is whole; for the caller to free. */
char *download_cache_marker(const struct download_cache *cache, const Kvy__Remote *remote);
/* Evicts what collection.h says. False if a lease stood in the way, so it is worth another try. */
bool download_cache_collect(const struct download_cache *cache, const struct words *referenced);

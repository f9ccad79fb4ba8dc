/* What resolve.c shares with the files that list each kind of source. All of it blocks. */
#pragma once

#include "download/name.h"
#include "download/request.h"

#define MAX_LISTED_FILES 100000
#define MAX_LISTING_BYTES (32 * MIB) /* of paths */
#define MAX_LISTING_PAGES 1000

struct remote_listing {
	const struct remote_name *name;
	Kvy__Remote *remote;
	struct remote_site site;
	struct remote_request request;
	struct remote_progress *progress;
	struct error *error;
	size_t pages, bytes;
};

/* Both fail past the limits; the second also for a path that could leave a directory. */
char *listing_get_page(struct remote_listing *listing, const char *url);
Kvy__RemoteFile *listing_add(struct remote_listing *listing, const char *path, uint64_t size);

/* Each sets the remote's prefix, and adds every file below it. */
bool hub_list(struct remote_listing *listing);
bool s3_list(struct remote_listing *listing);
void s3_set_version(Kvy__RemoteFile *file, const char *etag);

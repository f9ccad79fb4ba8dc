/* Where a download's requests go, and the credentials for that place, from the environment. */
#pragma once

#include "download/remote.h"

#include <curl/curl.h>

struct remote_site {
	Kvy__Remote__Kind kind;
	char *url;    /* of the hub or the bucket, with no slash at the end; NULL for a plain URL */
	char *query;  /* for each file's URL, or NULL */
	char *token;  /* the hub's, or an AWS session's; or NULL */
	char *key_id; /* NULL for an anonymous client of S3 */
	char *secret;
	char *region;
	const char *authorities; /* a file of CAs, or NULL for the host's */
};

/* query may be NULL. The site needs site_finish() either way. */
bool site_init(struct remote_site *site, const Kvy__Remote *remote, const char *query,
               struct error *error);
void site_finish(struct remote_site *site);

/* For the caller to free. */
char *site_file_url(const struct remote_site *site, const Kvy__Remote *remote,
                    const Kvy__RemoteFile *file);
/* Adds the credentials, but only if the URL has the site's own scheme, host and port. */
void site_authorize(const struct remote_site *site, const char *url, struct curl_slist **headers);
/* "scheme://host:port", for the caller to free; NULL unless it is a URL of HTTP or HTTPS. */
char *url_origin(const char *url);

/*
 * One GET of a download. Redirects are followed here and not by libcurl, so that each hop gets
 * credentials only if they are its own. No error quotes a URL or a body: either may hold a secret.
 */
#pragma once

#include "base/clock.h"
#include "download/site.h"

#define UNKNOWN_SIZE UINT64_MAX
#define MAX_PAGE (32 * MIB)
#define MAX_OTHER_BODY (64 * KIB) /* of an error or a redirect */

struct remote_reply {
	unsigned status;
	uint64_t first;           /* the offset of the body in the file */
	uint64_t size;            /* of the whole file, or UNKNOWN_SIZE */
	kvy_duration retry_after; /* 0 when it is not given */
	char etag[128];           /* without quotes */
	char modified[64];
	char code[64];     /* the hub's or S3's name for the error */
	char region[32];   /* of the bucket */
	char *next_page;   /* from Link, or NULL */
	bool is_page;      /* HTML */
	bool is_encrypted; /* in a way that makes its ETag no MD5 */
};

struct remote_request {
	const struct remote_site *site;
	CURL *easy;
	struct curl_slist *headers;
	char *url;
	unsigned redirects;
	struct remote_reply reply;
};

/* How long to wait after failures in a row. It starts again when zeroed. */
struct remote_backoff {
	unsigned failures;
	unsigned throttles;
	kvy_duration throttled; /* in all */
};

void request_init(struct remote_request *request, const struct remote_site *site);
void request_finish(struct remote_request *request);
/* range is as in "0-99", or NULL. The caller then sets the callback for the body. */
void request_prepare(struct remote_request *request, const char *url, const char *range);
bool request_is_redirect(const struct remote_request *request);
/* Where that leads, for the caller to free. NULL if it must not be followed. */
char *request_redirect(struct remote_request *request, struct error *error);

/* Why it failed, as a static text, if another try may succeed; otherwise NULL. */
const char *request_transient(const struct remote_request *request, CURLcode result);
/* Always false. Says what the failure was, and what to do about it. */
bool request_fail(const struct remote_request *request, CURLcode result, struct error *error);
/* Counts a failure. False when there have been too many, or the source asks too long a wait. */
bool backoff_next(struct remote_backoff *backoff, const struct remote_reply *reply,
                  unsigned max_failures, kvy_duration *delay);

/* These block, and retry. Both leave the last reply in the request, also when they fail. */

/* The body, with a NUL after it, for the caller to free. */
char *request_get(struct remote_request *request, const char *url, struct remote_progress *progress,
                  struct error *error);
/* Asks for one byte, to learn a file's size and version. Signed URLs refuse HEAD. */
bool request_probe(struct remote_request *request, const char *url,
                   struct remote_progress *progress, struct error *error);
/* The ETag, or else Last-Modified; it may be empty. */
const char *reply_version(const struct remote_reply *reply);

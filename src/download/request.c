#include "download/request.h"
#include "base/text.h"
#include "base/units.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define MAX_REDIRECTS 10
#define CONNECT_SECONDS 20L
#define STALL_SECONDS 30L
#define STALL_BYTES_PER_SECOND 64L
#define PAGE_SECONDS 300L
#define MAX_PAGE_FAILURES 4
#define FIRST_DELAY (250 * MILLISECOND)
#define MAX_DELAY (30 * SECOND)
#define MAX_THROTTLED (15 * MINUTE)

struct reply_body {
	const struct remote_request *request;
	size_t limit;
	char *data;
	size_t size;
	bool is_cut;
};

void request_init(struct remote_request *request, const struct remote_site *site)
{
	*request = (struct remote_request){site, .easy = curl_easy_init()};
	if (!request->easy)
		abort();
}

void request_finish(struct remote_request *request)
{
	curl_easy_cleanup(request->easy);
	curl_slist_free_all(request->headers);
	free(request->reply.next_page);
	free(request->url);
}

static void reset_reply(struct remote_reply *reply, unsigned status)
{
	free(reply->next_page);
	*reply = (struct remote_reply){status, .first = status == 200 ? 0 : UNKNOWN_SIZE,
	                               .size = UNKNOWN_SIZE};
}

static uint64_t read_number(const char *text)
{
	return text && *text >= '0' && *text <= '9' ? strtoull(text, NULL, 10) : UNKNOWN_SIZE;
}

static void copy_word(char *word, size_t size, const char *text)
{
	snprintf(word, size, "%.*s",
	         (int)strspn(text,
	                     "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-"),
	         text);
}

static void read_wait(struct remote_reply *reply, const char *text)
{
	uint64_t seconds = read_number(text);

	if (seconds == UNKNOWN_SIZE)
		seconds = (uint64_t)MAX(curl_getdate(text, NULL) - clock_unix_ms() / 1000, 0);
	reply->retry_after = MAX(reply->retry_after, (kvy_duration)MIN(seconds, 86400) * SECOND);
}

static void read_links(struct remote_reply *reply, const char *text)
{
	for (const char *start, *end; (start = strchr(text, '<')) && (end = strchr(start, '>'));) {
		size_t length = strcspn(end, "<");

		if (!reply->next_page &&
		    (memmem(end, length, "rel=\"next\"", 10) || memmem(end, length, "rel=next", 8)))
			reply->next_page = xformat("%.*s", (int)(end - start - 1), start + 1);
		text = end;
	}
}

static void read_etag(struct remote_reply *reply, const char *text)
{
	text += strncmp(text, "W/", 2) == 0 ? 2 : 0;
	text += *text == '"';
	snprintf(reply->etag, sizeof(reply->etag), "%.*s", (int)strcspn(text, "\""), text);
}

static void read_header(struct remote_reply *reply, const char *name, const char *value)
{
	if (strcmp(name, "content-length") == 0 && reply->status == 200) {
		reply->size = read_number(value);
	} else if (strcmp(name, "content-range") == 0 && reply->status != 200) {
		reply->first = read_number(value + strcspn(value, "0123456789*"));
		reply->size = read_number(strchr(value, '/') ? strchr(value, '/') + 1 : NULL);
	} else if (strcmp(name, "content-type") == 0) {
		reply->is_page = strncasecmp(value, "text/html", strlen("text/html")) == 0;
	} else if (strcmp(name, "etag") == 0) {
		read_etag(reply, value);
	} else if (strcmp(name, "last-modified") == 0) {
		snprintf(reply->modified, sizeof(reply->modified), "%s", value);
	} else if (strcmp(name, "retry-after") == 0) {
		read_wait(reply, value);
	} else if (strcmp(name, "ratelimit") == 0 && reply->status == 429 && strstr(value, ";t=")) {
		read_wait(reply, strstr(value, ";t=") + 3);
	} else if (strcmp(name, "link") == 0) {
		read_links(reply, value);
	} else if (strcmp(name, "x-error-code") == 0) {
		copy_word(reply->code, sizeof(reply->code), value);
	} else if (strcmp(name, "x-amz-bucket-region") == 0) {
		copy_word(reply->region, sizeof(reply->region), value);
	} else if (strcmp(name, "x-amz-server-side-encryption") == 0) {
		reply->is_encrypted = strcmp(value, "AES256") != 0;
	}
}

static size_t on_header(char *data, size_t size, size_t count, void *context)
{
	struct remote_reply *reply = context;
	char *line = xformat("%.*s", (int)(size * count), data);
	char *colon = strchr(line, ':');

	if (strncmp(line, "HTTP/", 5) == 0) {
		reset_reply(reply, (unsigned)strtoul(line + strcspn(line, " "), NULL, 10));
	} else if (colon) {
		char *value = text_trim(colon + 1);

		*colon = '\0';
		text_make_utf8(value);
		text_make_printable(value);
		read_header(reply, text_lower(line), value);
	}
	free(line);
	return size * count;
}

void request_prepare(struct remote_request *request, const char *url, const char *range)
{
	CURL *easy = request->easy;
	char *copy = xstrdup(url);

	curl_easy_reset(easy);
	curl_slist_free_all(request->headers);
	request->headers = NULL;
	free(request->url);
	request->url = copy;
	reset_reply(&request->reply, 0);
	site_authorize(request->site, copy, &request->headers);
	curl_easy_setopt(easy, CURLOPT_URL, copy);
	curl_easy_setopt(easy, CURLOPT_RANGE, range);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, request->headers);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, &request->reply);
	curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(easy, CURLOPT_USERAGENT, "kvyard/" KVYARD_VERSION);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	/* HTTP/2 would put every range on one connection. */
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, STALL_BYTES_PER_SECOND);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
	curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
#else
	curl_easy_setopt(easy, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
	if (request->site->authorities)
		curl_easy_setopt(easy, CURLOPT_CAINFO, request->site->authorities);
}

static const char *redirect_target(const struct remote_request *request)
{
	char *target = NULL;

	curl_easy_getinfo(request->easy, CURLINFO_REDIRECT_URL, &target);
	return target;
}

bool request_is_redirect(const struct remote_request *request)
{
	return request->reply.status / 100 == 3 && redirect_target(request);
}

char *request_redirect(struct remote_request *request, struct error *error)
{
	const char *target = redirect_target(request);
	char *origin = url_origin(target);
	bool allowed = origin || fail(error, "the source redirects to something other than HTTP");

	if (allowed && strncasecmp(request->url, "https:", 6) == 0 &&
	    strncmp(origin, "http:", 5) == 0)
		allowed = fail(error, "the source redirects from HTTPS to %s", origin);
	if (allowed && ++request->redirects > MAX_REDIRECTS)
		allowed = fail(error, "the source redirects more than %d times", MAX_REDIRECTS);
	free(origin);
	return allowed ? xstrdup(target) : NULL;
}

static bool is_throttle(const struct remote_reply *reply)
{
	return reply->status == 429 || (reply->status == 503 && reply->retry_after);
}

const char *request_transient(const struct remote_request *request, CURLcode result)
{
	unsigned status = request->reply.status;

	if (is_throttle(&request->reply))
		return "the source has asked for a pause";
	if (status == 408 || (status >= 500 && status != 501))
		return "the source answers with a server error";
	if (status >= 300 && !request_is_redirect(request))
		return NULL;
	switch (result) {
	case CURLE_OK:
		return "the source ended its reply early";
	case CURLE_URL_MALFORMAT:
	case CURLE_UNSUPPORTED_PROTOCOL:
	case CURLE_PEER_FAILED_VERIFICATION:
	case CURLE_SSL_CACERT_BADFILE:
	case CURLE_ABORTED_BY_CALLBACK:
		return NULL;
	default:
		return curl_easy_strerror(result);
	}
}

static const char *hub_advice(const struct remote_request *request)
{
	const struct remote_reply *reply = &request->reply;
	bool has_token = request->site->token != NULL;

	if (strcmp(reply->code, "GatedRepo") == 0)
		return has_token ? "the repository is gated, and the frontend's HF_TOKEN has no "
		                   "access; "
		                   "accept its terms on the hub with that token's account"
		                 : "the repository is gated; accept its terms on the hub, and set "
		                   "HF_TOKEN for the frontend";
	if (strcmp(reply->code, "RevisionNotFound") == 0)
		return "the repository has no such revision";
	if (strcmp(reply->code, "EntryNotFound") == 0)
		return "the file is missing from the repository";
	if (reply->status == 401 && has_token && strcmp(reply->code, "RepoNotFound") != 0)
		return "the hub does not accept the frontend's HF_TOKEN";
	if (reply->status == 401 || reply->status == 403 || reply->status == 404)
		return has_token ? "the repository was not found: it does not exist, or the "
		                   "frontend's HF_TOKEN cannot read it"
		                 : "the repository was not found: it does not exist, or is private "
		                   "and needs HF_TOKEN on the frontend";
	return NULL;
}

static const char *advice_for(const struct remote_request *request)
{
	const struct remote_site *site = request->site;
	unsigned status = request->reply.status;

	if (is_throttle(&request->reply))
		return site->kind == KVY__REMOTE__KIND__HUB && !site->token
		               ? "too many requests; try later, or set HF_TOKEN for the frontend"
		               : "too many requests; try later";
	if (site->kind == KVY__REMOTE__KIND__HUB && (!request->redirects || *request->reply.code))
		return hub_advice(request);
	if (status == 404 || status == 410)
		return "it was not found";
	if (status != 401 && status != 403)
		return NULL;
	if (site->kind != KVY__REMOTE__KIND__S3)
		return "access is denied; a signed URL may have expired";
	return site->key_id
	               ? "access is denied; check the frontend's AWS_ACCESS_KEY_ID and "
	                 "AWS_SECRET_ACCESS_KEY"
	               : "access is denied; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for "
	                 "the frontend";
}

bool request_fail(const struct remote_request *request, CURLcode result, struct error *error)
{
	const struct remote_reply *reply = &request->reply;
	const char *region = request->site->region, *advice = advice_for(request);
	char *origin = url_origin(request->url);

	if (!origin)
		error_format(error, "the URL is malformed");
	else if (result == CURLE_PEER_FAILED_VERIFICATION)
		error_format(error,
		             "the certificate of %s is not trusted; name its CA in the frontend's "
		             "SSL_CERT_FILE",
		             origin);
	else if (reply->status < 300)
		error_format(error, "cannot read from %s: %s", origin,
		             result == CURLE_OK ? "its reply ended early"
		                                : curl_easy_strerror(result));
	else if (region && *reply->region && strcmp(region, reply->region) != 0)
		error_format(error, "the bucket is not in %s; set AWS_REGION=%s for the frontend",
		             region, reply->region);
	else
		error_format(error, "%s (HTTP %u%s%s from %s)",
		             advice ? advice : "the request failed", reply->status,
		             *reply->code ? " " : "", reply->code, origin);
	free(origin);
	return false;
}

bool backoff_next(struct remote_backoff *backoff, const struct remote_reply *reply,
                  unsigned max_failures, kvy_duration *delay)
{
	unsigned *count = is_throttle(reply) ? &backoff->throttles : &backoff->failures;

	*delay = MAX(MIN(FIRST_DELAY << MIN(*count, 10), MAX_DELAY), reply->retry_after);
	++*count;
	if (is_throttle(reply) || reply->retry_after)
		backoff->throttled += *delay;
	return backoff->failures <= max_failures && backoff->throttled <= MAX_THROTTLED;
}

const char *reply_version(const struct remote_reply *reply)
{
	return *reply->etag ? reply->etag : reply->modified;
}

static size_t on_body(char *data, size_t size, size_t count, void *context)
{
	struct reply_body *body = context;
	size_t limit = body->request->reply.status < 300 ? body->limit : MAX_OTHER_BODY;

	size *= count;
	body->is_cut = body->size + size > limit;
	if (body->is_cut)
		return 0;
	body->data = xreallocarray(body->data, body->size + size + 1, 1);
	memcpy(body->data + body->size, data, size);
	body->size += size;
	body->data[body->size] = '\0';
	return size;
}

static int on_tick(void *context, UNUSED curl_off_t total, UNUSED curl_off_t received,
                   UNUSED curl_off_t to_send, UNUSED curl_off_t sent)
{
	return *((struct remote_progress *)context)->cancel;
}

static CURLcode perform(struct remote_request *request, const char *url, struct reply_body *body,
                        struct remote_progress *progress)
{
	body->size = 0;
	body->data[0] = '\0';
	body->is_cut = false;
	request_prepare(request, url, body->limit == 1 ? "0-0" : NULL);
	curl_easy_setopt(request->easy, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(request->easy, CURLOPT_WRITEDATA, body);
	curl_easy_setopt(request->easy, CURLOPT_XFERINFOFUNCTION, on_tick);
	curl_easy_setopt(request->easy, CURLOPT_XFERINFODATA, progress);
	curl_easy_setopt(request->easy, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(request->easy, CURLOPT_TIMEOUT, PAGE_SECONDS);
	CURLcode result = curl_easy_perform(request->easy);

	const char *code = request->reply.status >= 300 ? strstr(body->data, "<Code>") : NULL;
	if (code)
		copy_word(request->reply.code, sizeof(request->reply.code),
		          code + strlen("<Code>"));
	return body->is_cut ? CURLE_OK : result;
}

static void rest(kvy_duration delay, const struct remote_progress *progress)
{
	for (kvy_time end = clock_now() + delay; !*progress->cancel && clock_now() < end;)
		usleep(20000);
}

static bool exchange(struct remote_request *request, const char *url, struct reply_body *body,
                     struct remote_progress *progress, struct error *error)
{
	struct remote_backoff backoff = {0};
	char *target = xstrdup(url);
	kvy_duration delay;

	request->redirects = 0;
	while (target && !*progress->cancel) {
		CURLcode result = perform(request, target, body, progress);

		free(target);
		target = NULL;
		if (request_is_redirect(request)) {
			target = request_redirect(request, error);
			continue;
		}
		if (result == CURLE_OK && request->reply.status / 100 == 2) {
			progress->trouble = NULL;
			return true;
		}
		progress->trouble = request_transient(request, result);
		if (!progress->trouble ||
		    !backoff_next(&backoff, &request->reply, MAX_PAGE_FAILURES, &delay))
			return request_fail(request, result, error);
		rest(delay, progress);
		target = xstrdup(url);
		request->redirects = 0;
	}
	if (target)
		error_format(error, "it was cancelled");
	free(target);
	return false;
}

char *request_get(struct remote_request *request, const char *url, struct remote_progress *progress,
                  struct error *error)
{
	struct reply_body body = {request, MAX_PAGE, .data = xstrdup("")};

	if (exchange(request, url, &body, progress, error) &&
	    (!body.is_cut ||
	     fail(error, "a page of the listing is larger than %s", format_size(MAX_PAGE).text)))
		return body.data;
	free(body.data);
	return NULL;
}

bool request_probe(struct remote_request *request, const char *url,
                   struct remote_progress *progress, struct error *error)
{
	struct reply_body body = {request, 1, .data = xstrdup("")};
	bool found = exchange(request, url, &body, progress, error);

	free(body.data);
	/* An empty file has no first byte. */
	if (!found && request->reply.status == 416) {
		request->reply.size = 0;
		return true;
	}
	return found;
}

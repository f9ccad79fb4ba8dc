#include "http/client.h"
#include "base/text.h"
#include "base/words.h"

#include <curl/curl.h>
#include <string.h>

#define CONNECT_SECONDS 10L
#define KEPT_CONNECTIONS 64L
#define MAX_HEAD_BYTES (256 * KIB)

struct http_client {
	struct loop *loop;
	CURLM *multi;
	struct timer *due;
};

struct http_call {
	struct http_client *client;
	struct http_call_spec spec;
	CURL *easy;
	struct curl_slist *headers;
	struct words reply_headers; /* "Name: value" */
	size_t head_bytes;
	bool announced;
	bool paused;
	char failure[CURL_ERROR_SIZE];
};

static unsigned status_of(const struct http_call *call)
{
	long status = 0;

	curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
	return (unsigned)status;
}

static void announce(struct http_call *call)
{
	const char *type = NULL;

	if (call->announced || !call->spec.head)
		return;
	call->announced = true;
	curl_easy_getinfo(call->easy, CURLINFO_CONTENT_TYPE, &type);
	call->spec.head(call->spec.context, status_of(call),
	                type ? type : "application/octet-stream");
}

/* curl_easy_header() would do, but needs libcurl 7.83, and JetPack 6 has 7.81. */
static size_t on_header(char *line, UNUSED size_t one, size_t size, void *context)
{
	struct http_call *call = context;

	call->head_bytes += size;
	if (call->head_bytes > MAX_HEAD_BYTES)
		return 0;
	/* An interim reply's headers do not count. */
	if (size > strlen("HTTP/") && memcmp(line, "HTTP/", strlen("HTTP/")) == 0)
		words_finish(&call->reply_headers);
	else if (call->spec.head && !call->announced && memchr(line, ':', size))
		words_add(&call->reply_headers, xformat("%.*s", (int)size, line));
	return size;
}

static size_t on_data(char *data, UNUSED size_t one, size_t size, void *context)
{
	struct http_call *call = context;

	if (call->paused)
		return CURL_WRITEFUNC_PAUSE;
	announce(call);
	if (call->spec.data)
		call->spec.data(call->spec.context, data, size);
	return size;
}

static void finish(struct http_call *call, CURLcode code)
{
	struct http_call_spec spec = call->spec;
	unsigned status = status_of(call);
	struct error error;

	error_format(&error, "%s", *call->failure ? call->failure : curl_easy_strerror(code));
	if (call->head_bytes > MAX_HEAD_BYTES)
		error_format(&error, "the reply's headers are over %d KiB",
		             (int)(MAX_HEAD_BYTES / KIB));
	if (code == CURLE_OK)
		announce(call);
	http_call_cancel(call);
	spec.end(spec.context, status, code == CURLE_OK ? NULL : error.message);
}

static void advance(struct http_client *client, curl_socket_t fd, int happened)
{
	int count;

	curl_multi_socket_action(client->multi, fd, happened, &count);
	for (CURLMsg *message; (message = curl_multi_info_read(client->multi, &count));) {
		void *call = NULL;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call);
		if (call && message->msg == CURLMSG_DONE)
			finish(call, message->data.result);
	}
}

static void on_socket_ready(evutil_socket_t fd, short what, void *client)
{
	advance(client, fd,
	        (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0));
}

static void on_due(void *client)
{
	advance(client, CURL_SOCKET_TIMEOUT, 0);
}

static int watch_socket(UNUSED CURL *easy, curl_socket_t fd, int wanted, void *context, void *event)
{
	struct http_client *client = context;

	if (event)
		event_free(event);
	if (wanted == CURL_POLL_REMOVE)
		return 0;
	int what = (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0);
	event = event_new(loop_base(client->loop), fd, (short)(what | EV_PERSIST), on_socket_ready,
	                  client);
	event_add(event, NULL);
	curl_multi_assign(client->multi, fd, event);
	return 0;
}

static int set_timer(UNUSED CURLM *multi, long wait_ms, void *context)
{
	struct http_client *client = context;

	if (wait_ms < 0)
		timer_stop(client->due);
	else
		timer_once(client->due, wait_ms * MILLISECOND);
	return 0;
}

struct http_client *http_client_create(struct loop *loop)
{
	struct http_client *client = xcalloc(1, sizeof(*client));

	curl_global_init(CURL_GLOBAL_DEFAULT);
	client->loop = loop;
	client->due = timer_new(loop, on_due, client);
	client->multi = curl_multi_init();
	/* By default it keeps four for each call under way, and so closes most between bursts. */
	curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, KEPT_CONNECTIONS);
	curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
	curl_multi_setopt(client->multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(client->multi, CURLMOPT_TIMERDATA, client);
	return client;
}

void http_client_destroy(struct http_client *client)
{
	if (!client)
		return;
	curl_multi_cleanup(client->multi);
	timer_free(client->due);
	free(client);
	curl_global_cleanup();
}

struct http_call *http_call_start(struct http_client *client, const struct http_call_spec *spec)
{
	struct http_call *call = xcalloc(1, sizeof(*call));
	CURL *easy = curl_easy_init();

	*call = (struct http_call){.client = client, .spec = *spec, .easy = easy};
	call->headers = curl_slist_append(NULL, "Expect:");
	for (const char *const *header = spec->headers; header && *header; header++)
		call->headers = curl_slist_append(call->headers, *header);
	if (spec->body) {
		char *type = xformat("Content-Type: %s",
		                     spec->body_type ? spec->body_type : "application/json");

		call->headers = curl_slist_append(call->headers, type);
		free(type);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)spec->body_size);
		curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, spec->body);
	}
	curl_easy_setopt(easy, CURLOPT_URL, spec->url);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, spec->method);
	curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, spec->unix_socket);
	if (spec->ca_file)
		curl_easy_setopt(easy, CURLOPT_CAINFO, spec->ca_file);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->headers);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
	curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
#else
	curl_easy_setopt(easy, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
	/* Keys and prompts go to the cluster itself, whatever http_proxy says. */
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, spec->silence ? 1L : 0L);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, (long)(spec->silence / SECOND));
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, call);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, call->failure);
	curl_easy_setopt(easy, CURLOPT_PRIVATE, call);
	curl_multi_add_handle(client->multi, easy);
	return call;
}

const char *http_call_header(struct http_call *call, const char *name)
{
	size_t length = strlen(name);

	for (size_t i = 0; i < call->reply_headers.count; i++) {
		char *line = call->reply_headers.items[i];

		if (strncasecmp(line, name, length) == 0 && line[length] == ':')
			return text_trim(line + length + 1);
	}
	return NULL;
}

void http_call_pause(struct http_call *call, bool paused)
{
	bool resumes = call->paused && !paused;

	call->paused = paused;
	if (resumes)
		curl_easy_pause(call->easy, CURLPAUSE_CONT);
}

void http_call_cancel(struct http_call *call)
{
	if (!call)
		return;
	curl_multi_remove_handle(call->client->multi, call->easy);
	curl_easy_cleanup(call->easy);
	curl_slist_free_all(call->headers);
	words_finish(&call->reply_headers);
	free(call);
}

#include "frontend/api/cors.h"
#include "base/text.h"
#include "http/reply.h"

#include <string.h>

#define MAX_REQUESTED_HEADERS 4096 /* bytes */

static void drop_suffix(char *text, const char *suffix)
{
	size_t length = strlen(text), size = strlen(suffix);

	if (length > size && strcmp(text + length - size, suffix) == 0)
		text[length - size] = '\0';
}

/* A browser leaves out the scheme's own port. */
static bool clean_origin(char *origin)
{
	drop_suffix(text_lower(origin), "/");
	if (strncmp(origin, "http:", strlen("http:")) == 0)
		drop_suffix(origin, ":80");
	if (strncmp(origin, "https:", strlen("https:")) == 0)
		drop_suffix(origin, ":443");
	const char *separator = strstr(origin, "://");
	const char *host = separator ? separator + strlen("://") : "";

	return strcmp(origin, "*") == 0 ||
	       (separator != origin && *host && !strpbrk(host, "/?#* \t"));
}

bool cors_read_origins(struct words *origins, const char *setting, struct error *error)
{
	words_add_list(origins, setting);
	for (size_t i = 0; i < origins->count; i++)
		if (!clean_origin(origins->items[i]))
			return fail(
				error,
				"--cors-origins (KVYARD_CORS_ORIGINS): '%.200s' is not an origin "
				"like https://app.example.com, or * for any; separate several by "
				"commas",
				origins->items[i]);
	return true;
}

static void answer_preflight(struct http_request *request)
{
	const char *wanted = http_header(request, "Access-Control-Request-Headers");

	/* The SDKs each send headers of their own, and the key is what opens the API. */
	if (wanted && *wanted && strlen(wanted) <= MAX_REQUESTED_HEADERS)
		http_set_header(request, "Access-Control-Allow-Headers", wanted);
	http_set_header(request, "Access-Control-Allow-Methods", "GET, HEAD, POST");
	http_set_header(request, "Access-Control-Max-Age", "600");
	http_reply(request, 204, "text/plain", "", 0);
}

bool cors_handle(const struct words *origins, struct http_request *request)
{
	const char *origin = http_header(request, "Origin");

	if (!origin || strncmp(http_path(request), "/v1/", strlen("/v1/")) != 0)
		return false;
	bool any = words_contain(origins->items, origins->count, "*");
	bool allowed = any || words_contain(origins->items, origins->count, origin);

	http_set_header(request, "Vary", "Origin");
	if (allowed) {
		http_set_header(request, "Access-Control-Allow-Origin", any ? "*" : origin);
		http_set_header(request, "Access-Control-Expose-Headers", "*");
	}
	if (strcmp(http_method(request), "OPTIONS") != 0)
		return false;
	if (allowed)
		answer_preflight(request);
	else
		http_reply_error(request, 403, "origin_not_allowed", NULL,
		                 "pages of %.200s may not call this API; add that origin to the "
		                 "frontend's KVYARD_CORS_ORIGINS",
		                 origin);
	return true;
}

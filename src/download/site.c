#include "download/site.h"
#include "base/text.h"
#include "download/name.h"
#include "download/sigv4.h"

#include <string.h>

/* The first of two variables that is set and not empty, or NULL. second may be NULL. */
static const char *variable(const char *first, const char *second)
{
	const char *value = getenv(first);

	if ((!value || !*value) && second)
		value = getenv(second);
	return value && *value ? value : NULL;
}

/* A secret that was read from a file often ends in a line break. */
static bool read_word(char **word, const char *first, const char *second, struct error *error)
{
	const char *value = variable(first, second);

	*word = value ? text_trimmed_copy(value) : NULL;
	return !*word || !strpbrk(*word, "\r\n") ||
	       fail(error, "the frontend's %s has a line break", first);
}

char *url_origin(const char *url)
{
	CURLU *parsed = curl_url();
	char *scheme = NULL, *host = NULL, *port = NULL, *origin = NULL;

	if (parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
	    curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) == CURLUE_OK &&
	    curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK &&
	    curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK &&
	    (strcasecmp(scheme, "http") == 0 || strcasecmp(scheme, "https") == 0))
		origin = text_lower(xformat("%s://%s:%s", scheme, host, port));
	curl_free(scheme);
	curl_free(host);
	curl_free(port);
	curl_url_cleanup(parsed);
	return origin;
}

static bool set_url(struct remote_site *site, const char *endpoint, const char *bucket,
                    const char *name, struct error *error)
{
	char *root = text_trimmed_copy(endpoint);
	size_t length = strlen(root);

	while (length > 0 && root[length - 1] == '/')
		root[--length] = '\0';
	site->url = xformat("%s%s%s", root, bucket ? "/" : "", bucket ? bucket : "");
	char *origin = url_origin(site->url);
	bool valid = origin != NULL;
	free(origin);
	free(root);
	return valid || fail(error, "the frontend's %s is not a URL like https://HOST", name);
}

static bool init_s3(struct remote_site *site, const char *bucket, struct error *error)
{
	const char *endpoint = variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");

	if (!read_word(&site->key_id, "AWS_ACCESS_KEY_ID", NULL, error) ||
	    !read_word(&site->secret, "AWS_SECRET_ACCESS_KEY", NULL, error) ||
	    !read_word(&site->token, "AWS_SESSION_TOKEN", NULL, error) ||
	    !read_word(&site->region, "AWS_REGION", "AWS_DEFAULT_REGION", error))
		return false;
	if (!site->key_id != !site->secret)
		return fail(error, "the frontend has only one of AWS_ACCESS_KEY_ID and "
		                   "AWS_SECRET_ACCESS_KEY; set both, or neither");
	if (!site->region)
		site->region = xstrdup("us-east-1");
	if (!text_is_token(site->region) || strpbrk(site->region, ":/."))
		return fail(error, "the frontend's AWS_REGION is not a name like us-east-1");
	if (variable("AWS_CA_BUNDLE", NULL))
		site->authorities = variable("AWS_CA_BUNDLE", NULL);
	if (endpoint)
		return set_url(site, endpoint, bucket, "AWS_ENDPOINT_URL", error);
	/* AWS's certificate covers one label only. */
	site->url = strchr(bucket, '.')
	                    ? xformat("https://s3.%s.amazonaws.com/%s", site->region, bucket)
	                    : xformat("https://%s.s3.%s.amazonaws.com", bucket, site->region);
	return true;
}

bool site_init(struct remote_site *site, const Kvy__Remote *remote, const char *query,
               struct error *error)
{
	const char *hub = variable("HF_ENDPOINT", NULL);

	*site = (struct remote_site){remote->kind, .query = query ? xstrdup(query) : NULL,
	                             .authorities = variable("CURL_CA_BUNDLE", "SSL_CERT_FILE")};
	if (remote->kind == KVY__REMOTE__KIND__S3)
		return init_s3(site, remote->container, error);
	if (remote->kind == KVY__REMOTE__KIND__HUB)
		return set_url(site, hub ? hub : DEFAULT_HUB, NULL, "HF_ENDPOINT", error) &&
		       read_word(&site->token, "HF_TOKEN", NULL, error);
	return remote->kind == KVY__REMOTE__KIND__WEB ||
	       fail(error, "this kind of source needs a newer kvyard on the frontend");
}

void site_finish(struct remote_site *site)
{
	free(site->url);
	free(site->query);
	free(site->token);
	free(site->key_id);
	free(site->secret);
	free(site->region);
	*site = (struct remote_site){0};
}

char *site_file_url(const struct remote_site *site, const Kvy__Remote *remote,
                    const Kvy__RemoteFile *file)
{
	char *path = xformat("%s%s", remote->prefix, *file->location ? file->location : file->name);
	char *escaped = url_escape(path, "/"), *url;

	if (site->kind == KVY__REMOTE__KIND__HUB)
		url = xformat("%s/%s/resolve/%s", site->url, remote->container, escaped);
	else if (site->kind == KVY__REMOTE__KIND__S3)
		url = xformat("%s/%s", site->url, escaped);
	else
		url = xformat("%s%s%s", path, site->query ? "?" : "",
		              site->query ? site->query : "");
	free(escaped);
	free(path);
	return url;
}

static bool is_own(const struct remote_site *site, const char *url)
{
	char *own = site->url ? url_origin(site->url) : NULL, *asked = url_origin(url);
	bool same = own && asked && strcmp(own, asked) == 0;

	free(own);
	free(asked);
	return same;
}

void site_authorize(const struct remote_site *site, const char *url, struct curl_slist **headers)
{
	struct words lines = {0};

	if (!is_own(site, url))
		return;
	if (site->kind == KVY__REMOTE__KIND__HUB && site->token)
		words_add(&lines, xformat("Authorization: Bearer %s", site->token));
	else if (site->key_id)
		sigv4_sign(&lines, site, url, time(NULL));
	for (size_t i = 0; i < lines.count; i++)
		*headers = curl_slist_append(*headers, lines.items[i]);
	words_finish(&lines);
}

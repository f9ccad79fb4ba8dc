/* The Hugging Face hub's API: a revision's commit, and that commit's files. */
#include "base/json_text.h"
#include "base/text.h"
#include "base/words.h"
#include "download/listing.h"

#include <jansson.h>
#include <string.h>

#define MAX_NAMED_REVISIONS 20

/* Takes over url. */
static json_t *get_json(struct remote_listing *listing, char *url)
{
	char *body = listing_get_page(listing, url);
	json_t *json = body ? json_loads(body, 0, NULL) : NULL;

	if (body && !json)
		error_format(listing->error, "the hub's answer is not JSON; check the frontend's "
		                             "HF_ENDPOINT and proxy");
	free(body);
	free(url);
	return json;
}

static void add_revisions(struct words *names, const json_t *list)
{
	for (size_t i = 0; i < json_array_size(list) && names->count < MAX_NAMED_REVISIONS; i++) {
		const char *name = text_of(json_array_get(list, i), "name");

		if (text_is_token(name))
			words_add(names, xformat("%.60s", name));
	}
}

static void explain_revision(struct remote_listing *listing, const char *revision)
{
	json_t *refs = get_json(listing, xformat("%s/api/models/%s/refs", listing->site.url,
	                                         listing->name->container));
	struct words names = {0};

	add_revisions(&names, json_object_get(refs, "branches"));
	add_revisions(&names, json_object_get(refs, "tags"));
	char *text = words_join(names.items, names.count, ", ");
	error_format(listing->error, "the revision %.100s was not found%s%s", revision,
	             names.count ? "; the choices are: " : "", text);
	free(text);
	words_finish(&names);
	json_decref(refs);
}

static bool pin(struct remote_listing *listing)
{
	const char *revision = listing->name->revision ? listing->name->revision : "main";
	char *escaped = url_escape(revision, "");
	json_t *model = get_json(listing, xformat("%s/api/models/%s/revision/%s", listing->site.url,
	                                          listing->name->container, escaped));
	const char *commit = text_of(model, "sha");
	bool pinned = model && (text_is_hex(commit, 40) || text_is_hex(commit, 64) ||
	                        fail(listing->error, "the hub's answer names no commit"));

	if (pinned)
		listing->remote->prefix = xformat("%s/", commit);
	else if (strcmp(listing->request.reply.code, "RevisionNotFound") == 0)
		explain_revision(listing, revision);
	json_decref(model);
	free(escaped);
	return pinned;
}

static bool add_entry(struct remote_listing *listing, const json_t *entry)
{
	const json_t *lfs = json_object_get(entry, "lfs"), *size = json_object_get(entry, "size");
	bool is_lfs = json_is_object(lfs);
	const char *hash = text_of(is_lfs ? lfs : entry, "oid");

	if (strcmp(text_of(entry, "type"), "file") != 0)
		return true;
	if (json_object_get(lfs, "size"))
		size = json_object_get(lfs, "size");
	if (!json_is_integer(size) || json_integer_value(size) < 0)
		return fail(listing->error, "the hub lists a file with no valid size");
	Kvy__RemoteFile *file =
		listing_add(listing, text_of(entry, "path"), (uint64_t)json_integer_value(size));
	if (file && text_is_hex(hash, is_lfs ? 64 : 40)) {
		file->hash =
			is_lfs ? KVY__REMOTE_FILE__HASH__SHA256 : KVY__REMOTE_FILE__HASH__GIT_SHA1;
		file->version = text_lower(xstrdup(hash));
	}
	return file != NULL;
}

/* For the caller to free; NULL after the last page. A link may be relative. */
static char *next_page(const struct remote_request *request)
{
	CURLU *url = request->reply.next_page ? curl_url() : NULL;
	char *whole = NULL;

	if (!url)
		return NULL;
	if (curl_url_set(url, CURLUPART_URL, request->url, 0) == CURLUE_OK &&
	    curl_url_set(url, CURLUPART_URL, request->reply.next_page, 0) == CURLUE_OK)
		curl_url_get(url, CURLUPART_URL, &whole, 0);
	char *copy = xstrdup(whole ? whole : request->reply.next_page);
	curl_free(whole);
	curl_url_cleanup(url);
	return copy;
}

bool hub_list(struct remote_listing *listing)
{
	if (!pin(listing))
		return false;
	const char *base = listing->remote->prefix;
	char *url = xformat("%s/api/models/%s/tree/%.*s?recursive=true", listing->site.url,
	                    listing->name->container, (int)strlen(base) - 1, base);
	bool listed = true;

	while (url) {
		json_t *page = get_json(listing, url);

		listed = page && (json_is_array(page) ||
		                  fail(listing->error, "the hub's answer is not a list of files"));
		for (size_t i = 0; listed && i < json_array_size(page); i++)
			listed = add_entry(listing, json_array_get(page, i));
		url = listed ? next_page(&listing->request) : NULL;
		json_decref(page);
	}
	return listed;
}

/* S3's ListObjectsV2. Its XML is flat, with no attributes below the root, so tags are searched. */
#include "base/text.h"
#include "download/listing.h"

#include <string.h>

/* Reads the entity after an ampersand, and returns its length; 0 if it is not one of ASCII. */
static size_t read_entity(const char *text, char *character)
{
	static const char *const names[] = {"&amp;", "<lt;", ">gt;", "\"quot;", "'apos;"};
	char *end;

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		if (strncmp(text, names[i] + 1, strlen(names[i]) - 1) == 0) {
			*character = names[i][0];
			return strlen(names[i]) - 1;
		}
	}
	if (*text != '#')
		return 0;
	unsigned long code = strtoul(text + 1 + (text[1] == 'x'), &end, text[1] == 'x' ? 16 : 10);
	if (*end != ';' || code == 0 || code > 127)
		return 0;
	*character = (char)code;
	return (size_t)(end + 1 - text);
}

/* The text of the first such element, for the caller to free; empty if there is none. */
static char *element_text(const char *xml, const char *tag)
{
	const char *start = strstr(xml, tag);

	start = start ? start + strlen(tag) : "";
	char *text = xformat("%.*s", (int)strcspn(start, "<"), start), *end = text;
	for (const char *at = text; *at;) {
		char character = *at++;

		if (character == '&')
			at += read_entity(at, &character);
		*end++ = character;
	}
	*end = '\0';
	return text;
}

/* The ETag of a multipart upload ends in "-PARTS", and is no hash of the bytes. */
void s3_set_version(Kvy__RemoteFile *file, const char *etag)
{
	etag += *etag == '"';
	char *version = xformat("%.*s", (int)strcspn(etag, "\""), etag);

	text_make_utf8(version);
	if (text_is_hex(version, 32))
		file->hash = KVY__REMOTE_FILE__HASH__MD5;
	if (strlen(version) < sizeof(((struct remote_reply *)NULL)->etag))
		remote_set_text(&file->version, version);
	free(version);
}

static bool add_object(struct remote_listing *listing, const char *xml)
{
	const char *prefix = listing->remote->prefix;
	char *key = element_text(xml, "<Key>"), *size = element_text(xml, "<Size>");
	char *etag = element_text(xml, "<ETag>");
	bool valid =
		(*key && strncmp(key, prefix, strlen(prefix)) == 0 && *size &&
	         !size[strspn(size, "0123456789")]) ||
		fail(listing->error, "the listing has an object outside the folder, or of no size");

	/* Consoles make an empty object for each folder. */
	if (valid && *basename(key)) {
		Kvy__RemoteFile *file =
			listing_add(listing, key + strlen(prefix), strtoull(size, NULL, 10));

		valid = file != NULL;
		if (file)
			s3_set_version(file, etag);
	}
	free(etag);
	free(size);
	free(key);
	return valid;
}

static bool add_objects(struct remote_listing *listing, char *page)
{
	char *end;

	if (!strstr(page, "<ListBucketResult"))
		return fail(listing->error, "the answer is not S3's; check the frontend's "
		                            "AWS_ENDPOINT_URL and proxy");
	for (char *at = page; (at = strstr(at, "<Contents>")) && (end = strstr(at, "</Contents>"));
	     at = end) {
		*end = '\0';
		bool added = add_object(listing, at);
		*end = '<';
		if (!added)
			return false;
	}
	return true;
}

/* The query is signed as it is, so it must be sorted and escaped here. */
static char *page_url(const struct remote_listing *listing, const char *token)
{
	char *prefix = url_escape(listing->remote->prefix, ""), *escaped = url_escape(token, "");
	char *url =
		xformat("%s/?%s%s%slist-type=2&prefix=%s", listing->site.url,
	                *token ? "continuation-token=" : "", escaped, *token ? "&" : "", prefix);

	free(escaped);
	free(prefix);
	return url;
}

bool s3_list(struct remote_listing *listing)
{
	const char *key = listing->name->path;
	char *token = xstrdup("");
	bool listed;

	listing->remote->prefix = xformat("%s%s", key, *basename(key) ? "/" : "");
	do {
		char *url = page_url(listing, token);
		char *page = listing_get_page(listing, url);

		listed = page && add_objects(listing, page);
		bool has_more = listed && strstr(page, "<IsTruncated>true");
		free(token);
		token = element_text(has_more ? page : "", "<NextContinuationToken>");
		if (has_more && !*token)
			listed = fail(listing->error,
			              "the listing is cut short, and has no next page");
		free(page);
		free(url);
	} while (*token);
	free(token);
	return listed &&
	       (listing->remote->n_files > 0 ||
	        fail(listing->error, "it was not found: no object or folder has that key"));
}

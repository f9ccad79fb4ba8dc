#include "download/resolve.h"
#include "base/digest.h"
#include "base/message.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard.h"
#include "download/listing.h"

#include <inttypes.h>
#include <string.h>

void remote_start_library(void)
{
	curl_global_init(CURL_GLOBAL_DEFAULT);
}

char *listing_get_page(struct remote_listing *listing, const char *url)
{
	if (++listing->pages <= MAX_LISTING_PAGES)
		return request_get(&listing->request, url, listing->progress, listing->error);
	error_format(listing->error, "its listing is longer than the limit of %d pages",
	             MAX_LISTING_PAGES);
	return NULL;
}

Kvy__RemoteFile *listing_add(struct remote_listing *listing, const char *path, uint64_t size)
{
	char *clean = xstrdup(path);

	text_make_utf8(clean);
	text_make_printable(clean);
	listing->bytes += strlen(path);
	bool valid = (remote_path_is_plain(path) && strcmp(clean, path) == 0) ||
	             fail(listing->error,
	                  "it lists the path '%.200s', which is not a plain relative one", clean);
	free(clean);
	if (valid &&
	    (listing->remote->n_files == MAX_LISTED_FILES || listing->bytes > MAX_LISTING_BYTES))
		valid = fail(listing->error,
		             "it lists more than the limit of %d files, or %s of paths",
		             MAX_LISTED_FILES, format_size(MAX_LISTING_BYTES).text);
	return valid ? remote_add_file(listing->remote, path, size) : NULL;
}

static bool probe(struct remote_listing *listing, const Kvy__RemoteFile *file)
{
	char *url = site_file_url(&listing->site, listing->remote, file);
	bool found = request_probe(&listing->request, url, listing->progress, listing->error);

	free(url);
	return found;
}

/* A gated repository shows its listing to anybody, and a listing may lie. */
static bool probe_largest(struct remote_listing *listing)
{
	const Kvy__Remote *remote = listing->remote;
	const Kvy__RemoteFile *file = remote->files[0];

	for (size_t i = 1; i < remote->n_files; i++)
		file = remote->files[i]->size > file->size ? remote->files[i] : file;
	if (!probe(listing, file))
		return false;
	uint64_t size = listing->request.reply.size;
	return size == UNKNOWN_SIZE || size == file->size ||
	       fail(listing->error, "%s is listed with %" PRIu64 " bytes, but has %" PRIu64,
	            file->name, file->size, size);
}

static bool describe_file(struct remote_listing *listing, const char *location)
{
	Kvy__Remote *remote = listing->remote;
	const struct remote_reply *reply = &listing->request.reply;
	bool is_web = remote->kind == KVY__REMOTE__KIND__WEB;
	char *name = is_web ? url_unescape(location) : xstrdup(location);
	Kvy__RemoteFile *file = listing_add(listing, name, 0);

	free(name);
	if (!file)
		return false;
	remote_set_text(&file->location, location);
	if (!probe(listing, file))
		return shard_count(location) ? fail_within(listing->error, "%s", file->name)
		                             : false;
	if (is_web && reply->is_page)
		return fail(listing->error,
		            "it is a web page, not a model; use the file's own link");
	if (reply->size == UNKNOWN_SIZE)
		return fail(listing->error, "the server does not say how large it is; download it "
		                            "yourself, and add its path");
	file->size = reply->size;
	if (is_web || reply->is_encrypted)
		remote_set_text(&file->version, reply_version(reply));
	else
		s3_set_version(file, reply->etag);
	/* Under a query, one path and one date may stand for several files. */
	if (!listing->name->sha256 && (!*file->version || (remote->has_query && !*reply->etag)))
		remote->nonce = random_u64();
	return true;
}

/* One file, or every shard of the set that it belongs to. */
static bool describe_files(struct remote_listing *listing, const struct remote_wants *wants)
{
	const struct remote_name *name = listing->name;
	Kvy__Remote *remote = listing->remote;
	const char *last = basename(name->path);
	unsigned count = shard_count(last);
	char *base = xformat("%.*s", (int)(last - name->path), name->path);
	bool found = selection_check_file(last, wants, listing->error);

	remote_set_text(&remote->prefix, base);
	free(base);
	if (count > CHECKPOINT_MAX_NAMES)
		return fail(listing->error, "%u shards are more than the limit of %d files", count,
		            CHECKPOINT_MAX_NAMES);
	if (count > 1 && name->sha256)
		return fail(listing->error, "#sha256= cannot stand for %u shards", count);
	for (unsigned number = 1; found && number <= (count ? count : 1); number++) {
		char *location = shard_name(last, number);

		found = describe_file(listing, location);
		free(location);
	}
	if (!found)
		return false;
	remote_set_text(&remote->entry, remote->files[0]->name);
	if (name->sha256) {
		remote->files[0]->hash = KVY__REMOTE_FILE__HASH__SHA256;
		remote_set_text(&remote->files[0]->version, name->sha256);
	}
	return (!wants->projector ||
	        fail(listing->error, "--mmproj: the frontend has no file %.200s",
	             wants->projector)) &&
	       remote_check(remote, listing->error);
}

static bool select_files(struct remote_listing *listing, const struct remote_wants *wants)
{
	return selection_apply(listing->remote, listing->name->choice, wants, listing->error) &&
	       remote_check(listing->remote, listing->error) && probe_largest(listing);
}

/* A key is an object if there is one, since that needs no right to list; otherwise a folder. */
static bool resolve_s3(struct remote_listing *listing, const struct remote_wants *wants)
{
	const char *key = listing->name->path;
	Kvy__RemoteFile object = KVY__REMOTE_FILE__INIT;

	object.name = (char *)key;
	if (*basename(key)) {
		if (probe(listing, &object))
			return describe_files(listing, wants);
		if (listing->request.reply.status / 100 != 4)
			return false;
	}
	return s3_list(listing) && select_files(listing, wants);
}

/* With a commit of NULL it is not pinned. */
static char *spell(const struct remote_name *name, const char *commit)
{
	if (name->kind == KVY__REMOTE__KIND__WEB)
		return commit && name->sha256 ? xformat("%s#sha256=%s", name->path, name->sha256)
		                              : xstrdup(name->path);
	if (name->kind == KVY__REMOTE__KIND__S3)
		return xformat("s3://%s/%s", name->container, name->path);
	return xformat("hf://%s%s%.*s%s%s", name->container, commit ? "@" : "",
	               commit ? (int)strcspn(commit, "/") : 0, commit ? commit : "",
	               name->choice ? ":" : "", name->choice ? name->choice : "");
}

static bool resolve(struct remote_listing *listing, const struct remote_wants *wants)
{
	if (listing->name->kind == KVY__REMOTE__KIND__HUB)
		return hub_list(listing) && select_files(listing, wants);
	return listing->name->kind == KVY__REMOTE__KIND__S3 ? resolve_s3(listing, wants)
	                                                    : describe_files(listing, wants);
}

Kvy__Remote *remote_resolve(const struct remote_name *name, const struct remote_wants *wants,
                            struct remote_progress *progress, char **pinned, struct error *error)
{
	Kvy__Remote *remote = remote_new(name->kind);
	struct remote_listing listing = {name, remote, .progress = progress, .error = error};

	remote->name = spell(name, NULL);
	remote->has_query = name->query != NULL;
	remote_set_text(&remote->container, name->container ? name->container : "");
	request_init(&listing.request, &listing.site);
	bool resolved =
		site_init(&listing.site, remote, name->query, error) && resolve(&listing, wants);
	request_finish(&listing.request);
	site_finish(&listing.site);
	if (resolved) {
		*pinned = spell(name, remote->prefix);
		return remote;
	}
	error_prefix(error, "%.300s", remote->name);
	message_free(remote);
	return NULL;
}

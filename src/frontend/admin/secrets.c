#include "frontend/admin/secrets.h"
#include "base/json_text.h"
#include "base/text.h"
#include "base/words.h"

#include <string.h>

#define ADVICE "write the value itself, or in a file for `kvyard apply` ${VARIABLE}"

/* The URL without its end's slashes, and with mask for any user and password. To be freed. */
static char *mask_url(const char *url, const char *mask)
{
	const char *scheme_end = strstr(url, "://"), *host = scheme_end ? scheme_end + 3 : url;
	const char *at = memrchr(host, '@', strcspn(host, "/"));
	char *masked = at ? xformat("%.*s%s%s", (int)(host - url), url, mask, at) : xstrdup(url);

	masked[url_base_length(masked)] = '\0';
	return masked;
}

static bool is_same_selector(const json_t *item, const json_t *stored_item)
{
	struct words labels = {0};
	struct error ignored;

	words_add_labels(&labels, text_of(item, "selector"), &ignored);
	char *selector = words_join(labels.items, labels.count, ",");
	bool same = strcmp(selector, text_of(stored_item, "selector")) == 0;
	free(selector);
	words_finish(&labels);
	return same;
}

/* The last of the stored variables for the same nodes whose text starts as the item's; or NULL. */
static json_t *find_variable(const json_t *stored_server, const json_t *item, size_t length)
{
	json_t *found = NULL, *stored;
	size_t i;

	json_array_foreach (json_object_get(stored_server, "env"), i, stored)
		if (strncmp(text_of(stored, "value"), text_of(item, "value"), length) == 0 &&
		    is_same_selector(item, stored))
			found = json_object_get(stored, "value");
	return found;
}

static const char *mask_for(const json_t *server, const json_t *stored_server, const char *field)
{
	return strcmp(text_of(server, field), text_of(stored_server, field)) == 0 ? SECRET_HIDDEN
	                                                                          : SECRET_NEW;
}

void secrets_hide(json_t *definition, const json_t *stored)
{
	json_t *server = json_object_get(definition, "server"), *item;
	const json_t *stored_server = json_object_get(stored, "server");
	size_t i;

	json_array_foreach (json_object_get(server, "env"), i, item) {
		const char *text = text_of(item, "value");
		bool is_stored = find_variable(stored_server, item, strlen(text) + 1);

		json_object_set_new(item, "value",
		                    json_sprintf("%.*s=%s", (int)strcspn(text, "="), text,
		                                 is_stored ? SECRET_HIDDEN : SECRET_NEW));
	}
	if (*text_of(server, "url_key"))
		json_object_set_new(server, "url_key",
		                    json_string(mask_for(server, stored_server, "url_key")));
	if (strchr(text_of(server, "url"), '@')) {
		char *url =
			mask_url(text_of(server, "url"), mask_for(server, stored_server, "url"));

		json_object_set_new(server, "url", json_string(url));
		free(url);
	}
}

static bool restore_variables(json_t *server, const json_t *stored_server, struct error *error)
{
	json_t *item;
	size_t i;

	json_array_foreach (json_object_get(server, "env"), i, item) {
		const char *text = text_of(item, "value");
		size_t length = strcspn(text, "=");

		if (strcmp(text + length, "=" SECRET_HIDDEN) != 0)
			continue;
		json_t *stored = find_variable(stored_server, item, length + 1);
		if (!stored)
			return fail(error, "%.200s: the cluster has no value to keep; " ADVICE,
			            text);
		json_object_set(item, "value", stored);
	}
	return true;
}

/* A key is kept only for the URL that it was given for, so that no edit sends it elsewhere. */
bool secrets_restore(json_t *input, const json_t *stored, struct error *error)
{
	json_t *server = json_object_get(input, "server");
	const json_t *stored_server = json_object_get(stored, "server");
	char *url = mask_url(text_of(server, "url"), SECRET_HIDDEN);
	char *stored_url = mask_url(text_of(stored_server, "url"), SECRET_HIDDEN);
	bool is_same_url = strcmp(url, stored_url) == 0;

	free(stored_url);
	free(url);
	if (strstr(text_of(server, "url"), "://" SECRET_HIDDEN "@")) {
		if (!is_same_url)
			return fail(error,
			            "--url: the cluster has no user and password to keep for "
			            "this URL; write them in the place of " SECRET_HIDDEN);
		json_object_set(server, "url", json_object_get(stored_server, "url"));
	}
	if (strcmp(text_of(server, "url_key"), SECRET_HIDDEN) == 0) {
		if (!is_same_url || !*text_of(stored_server, "url_key"))
			return fail(
				error,
				"--url-key: the cluster has no key to keep for this URL; " ADVICE);
		json_object_set(server, "url_key", json_object_get(stored_server, "url_key"));
	}
	return restore_variables(server, stored_server, error);
}

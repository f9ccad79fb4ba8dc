#include "download/name.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define UNRESERVED LETTERS "0123456789-._~"
#define HUB_FORM "hf://ORG/REPO[@REVISION][:QUANT]"

bool text_is_hex(const char *text, size_t length)
{
	return strlen(text) == length && strspn(text, "0123456789abcdefABCDEF") == length;
}

char *url_escape(const char *text, const char *also)
{
	char *escaped = xmalloc(3 * strlen(text) + 1), *end = escaped;

	for (; *text; text++) {
		if (strchr(UNRESERVED, *text) || strchr(also, *text))
			*end++ = *text;
		else
			end += sprintf(end, "%%%02X", (unsigned char)*text);
	}
	*end = '\0';
	return escaped;
}

char *url_unescape(const char *text)
{
	char *plain = xstrdup(text), *end = plain;

	for (; *text; text++) {
		if (*text == '%' && isxdigit((unsigned char)text[1]) &&
		    isxdigit((unsigned char)text[2]) && strncmp(text, "%00", 3) != 0) {
			*end++ = (char)strtoul((char[]){text[1], text[2], '\0'}, NULL, 16);
			text += 2;
		} else {
			*end++ = *text;
		}
	}
	*end = '\0';
	return plain;
}

bool remote_name_has_scheme(const char *text)
{
	text += strspn(text, " \t");
	size_t length = strspn(text, LETTERS "0123456789+");

	return length > 0 && strncmp(text + length, "://", 3) == 0;
}

/* Ends the text at the first mark, and returns a copy of what followed; or NULL. */
static char *cut(char *text, char mark)
{
	char *at = text ? strchr(text, mark) : NULL;

	if (!at)
		return NULL;
	*at = '\0';
	return xstrdup(at + 1);
}

static const char *after(const char *text, const char *start)
{
	return strncasecmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

static bool is_plain_word(const char *text, size_t length)
{
	return length > 0 && length <= 255 && *text != '.' && strspn(text, UNRESERVED) >= length;
}

/* Leaves "ORG/REPO" in the container, and returns a copy of what followed its slash; or NULL. */
static char *cut_repository(struct remote_name *name)
{
	char *slash = strchr(name->container, '/');
	char *rest = slash ? cut(slash + 1, '/') : NULL;

	if (rest && *rest)
		return rest;
	free(rest);
	return NULL;
}

static bool check_hub(struct remote_name *name, struct error *error)
{
	const char *slash = strchr(name->container, '/');

	name->kind = KVY__REMOTE__KIND__HUB;
	if (!slash || !is_plain_word(name->container, (size_t)(slash - name->container)) ||
	    !is_plain_word(slash + 1, strlen(slash + 1)))
		return fail(error, "a repository on the hub is named as " HUB_FORM);
	if ((name->revision && (!*name->revision || *name->revision == '.')) ||
	    (name->choice && !*name->choice))
		return fail(error, "nothing valid follows the @ or the colon; write " HUB_FORM);
	return true;
}

static bool parse_hub(struct remote_name *name, const char *text, struct error *error)
{
	name->container = xstrdup(text);
	name->choice = cut(name->container, ':');
	name->revision = cut(name->container, '@');
	if (!name->revision)
		name->revision = cut(name->choice, '@');
	char *file = cut_repository(name);
	if (file && name->choice) {
		free(file);
		return fail(error, "give a file or a quantization, not both; write " HUB_FORM);
	}
	if (file)
		name->choice = file;
	return check_hub(name, error);
}

/* What a browser shows: ORG/REPO, or ORG/REPO/{blob,resolve,tree}/REVISION[/FILE]. */
static bool parse_hub_page(struct remote_name *name, const char *text, struct error *error)
{
	name->container = xformat("%.*s", (int)strcspn(text, "?#"), text);
	char *view = cut_repository(name);
	char *revision = cut(view, '/');
	char *file = cut(revision, '/');
	bool valid =
		!view || (revision && (strcmp(view, "blob") == 0 || strcmp(view, "tree") == 0 ||
	                               strcmp(view, "resolve") == 0));

	name->revision = revision ? url_unescape(revision) : NULL;
	name->choice = file && *file ? url_unescape(file) : NULL;
	free(file);
	free(revision);
	free(view);
	return valid ? check_hub(name, error)
	             : fail(error, "that page of the hub is no model; write " HUB_FORM);
}

static bool parse_s3(struct remote_name *name, const char *text, struct error *error)
{
	name->kind = KVY__REMOTE__KIND__S3;
	name->container = xstrdup(text);
	name->path = cut(name->container, '/');
	if (!name->path)
		name->path = xstrdup("");
	return is_plain_word(name->container, strlen(name->container)) ||
	       fail(error, "an object or a folder in S3 is named as s3://BUCKET/KEY");
}

static bool parse_url(struct remote_name *name, const char *text, struct error *error)
{
	name->kind = KVY__REMOTE__KIND__WEB;
	name->path = xstrdup(text);
	char *fragment = cut(name->path, '#');
	const char *hash = fragment ? after(fragment, "sha256=") : NULL;
	name->sha256 = hash ? text_lower(xstrdup(hash)) : NULL;
	free(fragment);
	name->query = cut(name->path, '?');

	const char *host = strstr(name->path, "://") + 3;
	size_t host_length = strcspn(host, "/");
	if (memchr(host, '@', host_length))
		return fail(error, "a URL cannot hold a user or a password, since it is stored");
	if (strchr(text, ' '))
		return fail(error, "a URL cannot hold spaces; write them as %%20");
	if (host_length == 0 || !host[host_length] || host[strlen(host) - 1] == '/')
		return fail(error, "the URL must name one file, as https://HOST/model.gguf does");
	return !name->sha256 || text_is_hex(name->sha256, 64) ||
	       fail(error, "#sha256= must be followed by 64 hexadecimal digits");
}

static bool parse(struct remote_name *name, const char *text, struct error *error)
{
	const char *rest;

	if (strlen(text) > MAX_REMOTE_NAME)
		return fail(error, "the source's name is longer than %d bytes", MAX_REMOTE_NAME);
	for (const char *at = text; *at; at++)
		if (iscntrl((unsigned char)*at))
			return fail(error, "the source's name has a control character");
	if ((rest = after(text, "hf://")))
		return parse_hub(name, rest, error);
	if ((rest = after(text, DEFAULT_HUB "/")) || (rest = after(text, "https://hf.co/")))
		return parse_hub_page(name, rest, error);
	if ((rest = after(text, "s3://")))
		return parse_s3(name, rest, error);
	if (after(text, "https://") || after(text, "http://"))
		return parse_url(name, text, error);
	return fail(error, "kvyard downloads from hf://, s3://, https:// and http://, not %.*s://",
	            (int)strcspn(text, ":"), text);
}

bool remote_name_parse(struct remote_name *name, const char *text, struct error *error)
{
	char *trimmed = text_trimmed_copy(text);

	*name = (struct remote_name){0};
	bool parsed = parse(name, trimmed, error);
	free(trimmed);
	return parsed;
}

void remote_name_finish(struct remote_name *name)
{
	free(name->container);
	free(name->revision);
	free(name->choice);
	free(name->path);
	free(name->query);
	free(name->sha256);
	*name = (struct remote_name){0};
}

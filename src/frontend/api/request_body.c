#include "frontend/api/request_body.h"
#include "base/text.h"
#include "base/words.h"
#include "http/json.h"

#include <string.h>

#define MAX_PART_HEADERS 4096

static void hash_prompt(struct request_body *body, const json_t *json)
{
	const char *domain = body->domain ? body->domain : "";
	const struct digest owner[] = {digest_of("marks", strlen("marks")), body->salt_key,
	                               digest_of(domain, strlen(domain))};
	const struct digest seed = digest_of(owner, sizeof(owner));

	prefix_hash_request(&body->prefixes, &seed, json);
	if (body->bypasses_cache)
		body->prefixes.count = 0;
}

/* A server with several models must not read another name than the one that was checked. */
static bool is_named_once(json_t *json)
{
	size_t count = 0;

	for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
		count += strcasecmp(json_object_iter_key(at), "model") == 0;
	return count == 1;
}

/* vLLM keeps an image under the uuid that its client chose, whatever the salt. */
static bool drop_media_ids(json_t *json)
{
	const json_t *messages = json_object_get(json, "messages");
	bool dropped = false;

	for (size_t i = 0; i < json_array_size(messages); i++) {
		const json_t *parts = json_object_get(json_array_get(messages, i), "content");

		for (size_t part = 0; part < json_array_size(parts); part++)
			dropped |= json_object_del(json_array_get(parts, part), "uuid") == 0;
	}
	return dropped;
}

static const char *read_json(struct request_body *body, json_t *json, struct error *error)
{
	const json_t *model = json_object_get(json, "model");
	const json_t *salt = json_object_get(json, "cache_salt");
	const char *name = json_string_value(model);

	if (salt && !json_is_string(salt) && !json_is_null(salt)) {
		error_format(error, "'cache_salt' must be a string");
		return "cache_salt";
	}
	if (is_named_once(json) && name && strlen(name) == json_string_length(model))
		body->model = text_trimmed_copy(name);
	if (json_string_length(salt) > 0) {
		struct digest digest = digest_of(json_string_value(salt), json_string_length(salt));

		body->domain = text_hex(digest.bytes, DIGEST_SIZE);
	}
	body->bypasses_cache = json_is_false(json_object_get(json, "cache_prompt"));
	bool changed = drop_media_ids(json);
	hash_prompt(body, json);
	if (json_object_del(json, "cache_salt") == 0 || changed)
		body->unsalted = json_dumps(json, JSON_COMPACT);
	return NULL;
}

/* The value of the part named "model", given the text after a delimiter; or NULL. */
static char *model_in_part(const char *part, size_t size)
{
	const char *blank =
		memmem(part, size < MAX_PART_HEADERS ? size : MAX_PART_HEADERS, "\r\n\r\n", 4);

	if (!blank)
		return NULL;
	char *headers = xformat("%.*s\r", (int)(blank - part), part);
	bool named = strcasestr(headers, " name=\"model\"") ||
	             strcasestr(headers, ";name=\"model\"") || strcasestr(headers, " name=model\r");
	size_t length = size - (size_t)(blank + 4 - part);
	char *value =
		xformat("%.*s", named && length <= MAX_MODEL_NAME ? (int)length : 0, blank + 4);
	char *model = *value ? text_trimmed_copy(value) : NULL;
	free(value);
	free(headers);
	return model;
}

static char *model_in_form(const struct request_body *body)
{
	const char *boundary = strcasestr(body->type, "boundary=");
	const char *end = body->data + body->size;
	struct words names = {0};

	if (!boundary)
		return NULL;
	boundary += strlen("boundary=");
	boundary += *boundary == '"';
	char *delimiter = xformat("\r\n--%.*s", (int)strcspn(boundary, "\";"), boundary);
	size_t length = strlen(delimiter);
	for (const char *part = body->data, *next;
	     (next = memmem(part, (size_t)(end - part), delimiter, length)); part = next + length) {
		char *name = model_in_part(part, (size_t)(next - part));

		if (name)
			words_add(&names, name);
	}
	char *model = names.count == 1 ? xstrdup(names.items[0]) : NULL;
	words_finish(&names);
	free(delimiter);
	return model;
}

const char *request_body_read(struct request_body *body, struct error *error)
{
	const char *fault = NULL;

	if (body->type && strncasecmp(body->type, "multipart/", strlen("multipart/")) == 0) {
		body->model = model_in_form(body);
	} else {
		/* curl -d sends JSON under another type. */
		json_t *json = json_parse_body(body->data, body->size, error);

		fault = json ? read_json(body, json, error) : "";
		json_decref(json);
		free(body->type);
		body->type = NULL;
	}
	if (!fault && (!body->model || strlen(body->model) > MAX_MODEL_NAME)) {
		error_format(error,
		             "'model' must be the name of a model, given once; see /v1/models");
		fault = "model";
	}
	return fault;
}

char *request_body_salted(const struct request_body *body, const char *salt, size_t *size)
{
	const char *json = body->unsalted ? body->unsalted : body->data;
	size_t length = body->unsalted ? strlen(json) : body->size;
	const char *members = json + strspn(json, " \t\r\n") + 1;
	char *text = xformat("{\"cache_salt\":\"%s\"%s%.*s", salt,
	                     members[strspn(members, " \t\r\n")] == '}' ? "" : ",",
	                     (int)(length - (size_t)(members - json)), members);

	*size = strlen(text);
	return text;
}

void request_body_finish(struct request_body *body)
{
	free(body->data);
	free(body->type);
	free(body->model);
	free(body->domain);
	free(body->unsalted);
}

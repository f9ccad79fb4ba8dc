#include "frontend/api/request_body.h"
#include "base/text.h"
#include "frontend/policy/features.h"
#include "http/json.h"

#include <string.h>

#define USAGE_OPTION ",\"stream_options\":{\"include_usage\":true}"
#define MAX_PART_HEADERS 4096
#define MAX_ESCAPED_KEY 32 /* "model", with each letter as \uXXXX */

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

/*
 * vLLM keeps an image under the uuid that its client chose, whatever the salt. list has messages,
 * items or parts, of any of the APIs.
 */
static bool drop_media_ids(const json_t *list)
{
	static const char *const inner[] = {"content", "output"};
	bool dropped = false;

	for (size_t i = 0; i < json_array_size(list); i++) {
		json_t *item = json_array_get(list, i);

		dropped |= json_object_del(item, "uuid") == 0;
		dropped |= drop_media_ids(item);
		for (size_t j = 0; j < COUNT_OF(inner); j++)
			dropped |= drop_media_ids(json_object_get(item, inner[j]));
	}
	return dropped;
}

static void translate(struct request_body *body, json_t *json)
{
	struct translation *translation = &body->translation;

	if (translation_read(translation, body->dialect, json))
		body->chat = json_dump_body(translation->chat, JSON_COMPACT);
	hash_prompt(body, translation->chat);
	body->feature = feature_of_body(translation->chat);
	json_decref(translation->chat);
	translation->chat = NULL;
}

/* With no options of the client's, ours are spliced in later, and the body keeps its bytes. */
static void ask_for_usage(struct request_body *body, json_t *json)
{
	json_t *options = json_object_get(json, "stream_options");

	if (json_is_true(json_object_get(options, "include_usage")) ||
	    (options && !json_is_null(options) && !json_is_object(options)))
		return;
	body->hides_usage = true;
	body->lacks_stream_options = !options;
	if (!options)
		return;
	if (json_is_null(options))
		json_object_set_new(json, "stream_options", options = json_object());
	json_object_set_new(options, "include_usage", json_true());
	free(body->data);
	body->data = json_dump_body(json, JSON_COMPACT);
	body->size = strlen(body->data);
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
		body->given_model = xstrdup(name);
	if (json_string_length(salt) > 0) {
		struct digest digest = digest_of(json_string_value(salt), json_string_length(salt));

		body->domain = text_hex(digest.bytes, DIGEST_SIZE);
		body->client_salt = json_dumps(salt, JSON_ENCODE_ANY);
	}
	body->bypasses_cache = json_is_false(json_object_get(json, "cache_prompt"));
	body->streams = json_is_true(json_object_get(json, "stream"));
	body->is_flex = is_word(json_object_get(json, "service_tier"), "flex");
	body->tokens = token_estimate_request(json, body->is_completion || body->dialect);
	if (body->streams && body->is_completion)
		ask_for_usage(body, json);
	bool changed = drop_media_ids(json_object_get(json, "messages"));
	changed |= drop_media_ids(json_object_get(json, "input"));
	if (body->is_completion)
		body->feature = feature_of_body(json);
	if (body->dialect)
		translate(body, json);
	else
		hash_prompt(body, json);
	if (json_object_del(json, "cache_salt") == 0 || changed)
		body->unsalted = json_dump_body(json, JSON_COMPACT);
	return NULL;
}

/* Where the value starts, given the text after a delimiter, if the part is named "model". */
static const char *model_in_part(const char *part, size_t size)
{
	const char *blank =
		memmem(part, size < MAX_PART_HEADERS ? size : MAX_PART_HEADERS, "\r\n\r\n", 4);

	if (!blank)
		return NULL;
	char *headers = xformat("%.*s\r", (int)(blank - part), part);
	bool named = strcasestr(headers, " name=\"model\"") ||
	             strcasestr(headers, ";name=\"model\"") || strcasestr(headers, " name=model\r");
	free(headers);
	return named ? blank + 4 : NULL;
}

static void read_form(struct request_body *body)
{
	const char *boundary = strcasestr(body->type, "boundary=");
	const char *end = body->data + body->size;
	size_t count = 0, size = 0;

	if (!boundary)
		return;
	boundary += strlen("boundary=");
	boundary += *boundary == '"';
	char *delimiter = xformat("\r\n--%.*s", (int)strcspn(boundary, "\";"), boundary);
	size_t length = strlen(delimiter);
	for (const char *part = body->data, *next;
	     (next = memmem(part, (size_t)(end - part), delimiter, length)); part = next + length) {
		const char *value = model_in_part(part, (size_t)(next - part));

		if (!value)
			continue;
		count++;
		body->form_model = (size_t)(value - body->data);
		size = (size_t)(next - value);
	}
	if (count == 1 && size > 0 && size <= MAX_MODEL_NAME &&
	    !memchr(body->data + body->form_model, '\0', size))
		body->given_model = xformat("%.*s", (int)size, body->data + body->form_model);
	free(delimiter);
}

const char *request_body_read(struct request_body *body, struct error *error)
{
	const char *fault = NULL;

	if (body->type && strncasecmp(body->type, "multipart/", strlen("multipart/")) == 0) {
		read_form(body);
	} else {
		/* curl -d sends JSON under another type. */
		json_t *json = json_parse_body(body->data, body->size, error);

		fault = json ? read_json(body, json, error) : "";
		json_decref(json);
		free(body->type);
		body->type = NULL;
	}
	if (body->given_model)
		body->model = text_trimmed_copy(body->given_model);
	if (!fault && (!body->model || strlen(body->model) > MAX_MODEL_NAME)) {
		error_format(error,
		             "'model' must be the name of a model, given once; see /v1/models");
		fault = "model";
	}
	return fault;
}

struct text_range {
	size_t start, end;
};

/* Past the closing quote of the JSON string that opens at start. */
static size_t string_end(const char *json, size_t start)
{
	size_t at = start + 1;

	while (json[at] != '"')
		at += json[at] == '\\' ? 2 : 1;
	return at + 1;
}

static bool spells_model(const char *key, size_t size)
{
	json_t *name =
		size <= MAX_ESCAPED_KEY ? json_loadb(key, size, JSON_DECODE_ANY, NULL) : NULL;
	bool matches = is_word(name, "model");

	json_decref(name);
	return matches;
}

/* The value of `model`, with its quotes, in an object that is known to be valid and to have one. */
static struct text_range find_model(const char *json)
{
	bool is_key = true;

	for (size_t at = 0, depth = 0;; at++) {
		if (json[at] == '"') {
			size_t end = string_end(json, at);

			if (depth == 1 && is_key && spells_model(json + at, end - at)) {
				at = end + strcspn(json + end, "\"");
				return (struct text_range){at, string_end(json, at)};
			}
			at = end - 1;
		} else if (json[at] == ':' || json[at] == ',') {
			is_key = json[at] == ',';
		} else {
			depth += json[at] == '{' || json[at] == '[';
			depth -= json[at] == '}' || json[at] == ']';
		}
	}
}

static char *splice(const char *text, size_t length, struct text_range range, const char *insert,
                    size_t *size)
{
	*size = length - (range.end - range.start) + strlen(insert);
	char *result = xmalloc(*size);

	memcpy(mempcpy(mempcpy(result, text, range.start), insert, strlen(insert)),
	       text + range.end, length - range.end);
	return result;
}

/* The rest of the body stays byte for byte, and is not parsed again. */
char *request_body_write(const struct request_body *body, const struct engine_form *form,
                         size_t *size)
{
	if (body->type) {
		const struct text_range name = {body->form_model,
		                                body->form_model + strlen(body->given_model)};

		return splice(body->data, body->size, name, form->model, size);
	}
	const char *rewritten = form->translated ? body->chat : form->salt ? body->unsalted : NULL;
	const char *json = rewritten ? rewritten : body->data;
	size_t length = rewritten ? strlen(rewritten) : body->size;
	bool keeps_salt = form->translated && body->client_salt;

	if (!form->salt && !keeps_salt && !form->asks_usage &&
	    strcmp(form->model, body->given_model) == 0)
		return splice(json, length, (struct text_range){0}, "", size);
	json_t *string = json_lossy_text(form->model);
	char *name = json_dumps(string, JSON_ENCODE_ANY);
	char *members = form->salt   ? xformat("%s,\"cache_salt\":\"%s\"", name, form->salt)
	                : keeps_salt ? xformat("%s,\"cache_salt\":%s", name, body->client_salt)
	                             : xstrdup(name);
	char *insert = xformat("%s%s", members, form->asks_usage ? USAGE_OPTION : "");
	char *text = splice(json, length, find_model(json), insert, size);

	free(insert);
	free(members);
	free(name);
	json_decref(string);
	return text;
}

void request_body_finish(struct request_body *body)
{
	free(body->data);
	free(body->type);
	free(body->model);
	free(body->domain);
	free(body->unsalted);
	free(body->given_model);
	free(body->client_salt);
	free(body->chat);
	translation_finish(&body->translation);
}

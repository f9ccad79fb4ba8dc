#include "frontend/translate/translation.h"
#include "http/json.h"

#include <string.h>

/* Claude Code changes this line of its system prompt in every request. */
#define BILLING_LINE "x-anthropic-billing-header:"

/* They mean the same in a chat, and clients add them to any API as extra fields. */
static const char *const shared_fields[] = {
	"temperature",        "top_p",      "top_k",      "min_p",        "seed",
	"frequency_penalty",  "logit_bias", "ignore_eos", "cache_prompt", "presence_penalty",
	"repetition_penalty",
};

const struct dialect *dialect_of(const char *path)
{
	static const struct dialect *const dialects[] = {&responses_dialect, &messages_dialect,
	                                                 &count_tokens_dialect};

	for (size_t i = 0; i < COUNT_OF(dialects); i++)
		if (strcmp(path, dialects[i]->path) == 0)
			return dialects[i];
	return NULL;
}

json_t *member(const json_t *object, const char *name)
{
	json_t *value = json_object_get(object, name);

	return json_is_null(value) ? NULL : value;
}

bool is_word(const json_t *value, const char *word)
{
	return json_string_length(value) == strlen(word) && json_is_string(value) &&
	       strcmp(json_string_value(value), word) == 0;
}

const char *type_name(const json_t *object)
{
	const char *type = json_string_value(json_object_get(object, "type"));

	return type ? type : "";
}

void translation_at(struct translation *translation, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(translation->param, sizeof(translation->param), format, arguments);
	va_end(arguments);
}

static PRINTF(3, 0) void refuse(struct translation *translation, const char *code,
                                const char *format, va_list arguments)
{
	char *text = xvformat(format, arguments);

	translation->code = code;
	error_format(&translation->error, "'%s' %s", translation->param, text);
	free(text);
}

bool translation_invalid(struct translation *translation, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	refuse(translation, "invalid_value", format, arguments);
	va_end(arguments);
	return false;
}

bool translation_unsupported(struct translation *translation, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	refuse(translation, "unsupported_parameter", format, arguments);
	va_end(arguments);
	return false;
}

static bool asks_for_nothing(const json_t *value)
{
	return !value || json_is_false(value) || is_word(value, "") ||
	       (json_is_array(value) && json_array_size(value) == 0);
}

bool translation_refuse_state(struct translation *translation, const json_t *request,
                              const char *const *fields)
{
	for (; *fields; fields++) {
		translation_at(translation, "%s", *fields);
		if (!asks_for_nothing(member(request, *fields)))
			return translation_unsupported(
				translation,
				"needs state on the server, and kvyard keeps none; send "
				"the whole conversation with each request");
	}
	return true;
}

/* Agents compact their conversation on this error, for which other engines have no code. */
const char *error_code_for(unsigned status, const char *code, const char *message)
{
	static const char *const too_long[] = {
		"maximum context length",     /* vLLM */
		"the available context size", /* llama-server */
	};

	for (size_t i = 0; status == 400 && !code && i < COUNT_OF(too_long); i++)
		if (strstr(message, too_long[i]))
			return TOO_LONG_CODE;
	return code;
}

json_t *arguments_text(const json_t *arguments)
{
	char *text = json_dump_body(arguments, 0);
	json_t *string = json_string_nocheck(text);

	free(text);
	return string;
}

void translation_copy(struct translation *translation, const char *name, json_t *value)
{
	if (value)
		json_object_set(translation->chat, name, value);
}

json_t *text_part(json_t *text)
{
	return json_pack("{s:s,s:O}", "type", "text", "text", text);
}

json_t *image_part(json_t *url)
{
	return json_pack("{s:s,s:{s:o}}", "type", "image_url", "image_url", "url", url);
}

static json_t *last_message(const struct translation *translation, const char *role)
{
	json_t *last =
		json_array_get(translation->messages, json_array_size(translation->messages) - 1);

	return is_word(member(last, "role"), role) ? last : NULL;
}

/* Until translation_read() ends, a message's content is a list of parts. */
static json_t *append_message(struct translation *translation, const char *role, json_t *parts)
{
	json_t *message = json_pack("{s:s,s:o}", "role", role, "content", parts);

	json_array_append_new(translation->messages, message);
	translation->joins_user = false;
	return message;
}

/* Takes over parts. They go to last, after a blank line, unless that is NULL. */
static void join_message(struct translation *translation, json_t *last, const char *role,
                         json_t *parts)
{
	if (!last) {
		append_message(translation, role, parts);
		return;
	}
	json_array_append_new(member(last, "content"),
	                      json_pack("{s:s,s:s}", "type", "text", "text", "\n\n"));
	json_array_extend(member(last, "content"), parts);
	json_decref(parts);
}

/* Takes over parts. It joins its neighbours, since some templates refuse two users in a row. */
static void add_as_user(struct translation *translation, json_t *parts)
{
	join_message(translation, last_message(translation, "user"), "user", parts);
	translation->joins_user = true;
}

/* A tool's message may hold only text, and nothing may come between the results of one turn. */
static void flush_tool_images(struct translation *translation)
{
	if (translation->tool_images)
		add_as_user(translation, translation->tool_images);
	translation->tool_images = NULL;
}

static json_t *assistant_message(struct translation *translation)
{
	flush_tool_images(translation);
	json_t *last = last_message(translation, "assistant");

	return last ? last : append_message(translation, "assistant", json_array());
}

/* Takes over part. NULL if nothing is left of it. */
static json_t *without_billing_line(json_t *part)
{
	const json_t *string = member(part, "text");
	const char *text = json_string_value(string);

	if (!text || strncmp(text, BILLING_LINE, strlen(BILLING_LINE)) != 0)
		return part;
	size_t start = strcspn(text, "\r\n");
	start += strspn(text + start, "\r\n");
	if (start < json_string_length(string)) {
		json_object_set_new(
			part, "text",
			json_stringn_nocheck(text + start, json_string_length(string) - start));
		return part;
	}
	json_decref(part);
	return NULL;
}

/*
 * Many templates take one system message, and only at the start. Later text stays where it is, as
 * the user's: moved to the start, it would change every block.
 */
static void add_system(struct translation *translation, const json_t *parts)
{
	json_t *kept = json_array(), *first = last_message(translation, "system");

	for (size_t i = 0; i < json_array_size(parts); i++)
		json_array_append_new(kept,
		                      without_billing_line(json_incref(json_array_get(parts, i))));
	if (json_array_size(kept) == 0)
		json_decref(kept);
	else if (first || json_array_size(translation->messages) == 0)
		join_message(translation, first, "system", kept);
	else
		add_as_user(translation, kept);
}

void translation_add_message(struct translation *translation, const char *role, json_t *parts)
{
	flush_tool_images(translation);
	if (strcmp(role, "assistant") == 0) {
		json_array_extend(member(assistant_message(translation), "content"), parts);
	} else if (strcmp(role, "system") == 0) {
		add_system(translation, parts);
	} else {
		join_message(translation,
		             translation->joins_user ? last_message(translation, role) : NULL, role,
		             json_incref(parts));
		translation->joins_user = false;
	}
	json_decref(parts);
}

void translation_add_result(struct translation *translation, json_t *call_id, json_t *parts)
{
	json_t *texts = json_array(), *part;
	size_t i;

	json_array_foreach (parts, i, part) {
		if (!member(part, "text") && !translation->tool_images)
			translation->tool_images = json_array();
		json_array_append(member(part, "text") ? texts : translation->tool_images, part);
	}
	json_object_set(append_message(translation, "tool", texts), "tool_call_id", call_id);
	json_decref(parts);
}

static json_t *list_in(json_t *object, const char *name)
{
	if (!member(object, name))
		json_object_set_new(object, name, json_array());
	return member(object, name);
}

void translation_add_reasoning(struct translation *translation, json_t *text)
{
	if (json_string_length(text) > 0)
		json_array_append(list_in(assistant_message(translation), "reasoning_content"),
		                  text);
}

void translation_add_call(struct translation *translation, json_t *id, json_t *name,
                          json_t *arguments)
{
	json_array_append_new(list_in(assistant_message(translation), "tool_calls"),
	                      json_pack("{s:O,s:s,s:{s:o,s:o}}", "id", id, "type", "function",
	                                "function", "name", name, "arguments", arguments));
}

void translation_add_tool(struct translation *translation, json_t *name, const json_t *tool,
                          json_t *parameters)
{
	json_t *strict = json_is_true(member(tool, "strict")) ? json_true() : NULL;

	json_array_append_new(list_in(translation->chat, "tools"),
	                      json_pack("{s:s,s:{s:o,s:O*,s:O*,s:O*}}", "type", "function",
	                                "function", "name", name, "description",
	                                member(tool, "description"), "parameters", parameters,
	                                "strict", strict));
}

void translation_force_tool(struct translation *translation, json_t *name)
{
	json_object_set_new(
		translation->chat, "tool_choice",
		json_pack("{s:s,s:{s:O}}", "type", "function", "function", "name", name));
}

bool translation_set_schema(struct translation *translation, const json_t *format)
{
	json_t *name = member(format, "name");

	if (!json_is_object(member(format, "schema")))
		return translation_invalid(translation, "needs a 'schema'");
	json_object_set_new(
		translation->chat, "response_format",
		json_pack("{s:s,s:{s:o,s:O,s:O*}}", "type", "json_schema", "json_schema", "name",
	                  name ? json_incref(name) : json_string("reply"), "schema",
	                  member(format, "schema"), "strict", member(format, "strict")));
	return true;
}

static json_t *join_strings(const json_t *list)
{
	size_t size = 0;

	for (size_t i = 0; i < json_array_size(list); i++)
		size += json_string_length(json_array_get(list, i));
	char *text = xmalloc(size + 1), *end = text;
	for (size_t i = 0; i < json_array_size(list); i++)
		end = mempcpy(end, json_string_value(json_array_get(list, i)),
		              json_string_length(json_array_get(list, i)));
	json_t *string = json_stringn_nocheck(text, size);
	free(text);
	return string;
}

/* As a chat client would have written it. vLLM has renamed the reasoning, so it gets both names. */
static void simplify(json_t *message)
{
	json_t *parts = member(message, "content");
	json_t *text = member(json_array_get(parts, 0), "text");
	json_t *thoughts = member(message, "reasoning_content");

	if (json_array_size(parts) == 0)
		json_object_set_new(message, "content", json_string(""));
	else if (json_array_size(parts) == 1 && text)
		json_object_set(message, "content", text);
	if (!thoughts)
		return;
	json_t *reasoning = join_strings(thoughts);
	json_object_set(message, "reasoning_content", reasoning);
	json_object_set_new(message, "reasoning", reasoning);
}

static void set_reply_form(struct translation *translation)
{
	json_t *chat = translation->chat;

	/* Engines refuse these two without tools. */
	if (!member(chat, "tools")) {
		json_object_del(chat, "tool_choice");
		json_object_del(chat, "parallel_tool_calls");
	}
	/* Any engine counts the prompt of a reply. The built-in one can leave the reply out. */
	if (translation->dialect->counts_only)
		json_object_update_new(chat,
		                       json_pack("{s:i,s:b}", "max_tokens", 1, "count_only", true));
	else if (translation->streams)
		json_object_update_new(chat, json_pack("{s:b,s:{s:b}}", "stream", true,
		                                       "stream_options", "include_usage", true));
}

bool translation_read(struct translation *translation, const struct dialect *dialect,
                      json_t *request)
{
	json_t *stream = member(request, "stream");
	json_t *options = member(request, "chat_template_kwargs");

	*translation = (struct translation){
		.dialect = dialect,
		.chat = json_pack("{s:O*,s:[]}", "model", member(request, "model"), "messages"),
		.streams = json_is_true(stream) && !dialect->counts_only,
		.model = json_incref(member(request, "model")),
		.tools = json_object()};
	translation->messages = member(translation->chat, "messages");
	for (size_t i = 0; i < COUNT_OF(shared_fields); i++)
		translation_copy(translation, shared_fields[i], member(request, shared_fields[i]));
	if (options)
		json_object_set_new(translation->chat, "chat_template_kwargs", json_copy(options));
	translation_at(translation, "stream");
	if (stream && !json_is_boolean(stream))
		return translation_invalid(translation, "must be true or false");
	if (!dialect->read_request(translation, request))
		return false;
	flush_tool_images(translation);
	for (size_t i = 0; i < json_array_size(translation->messages); i++)
		simplify(json_array_get(translation->messages, i));
	set_reply_form(translation);
	return true;
}

void translation_finish(struct translation *translation)
{
	json_decref(translation->chat);
	json_decref(translation->model);
	free(translation->echo);
	json_decref(translation->tools);
	json_decref(translation->tool_images);
}

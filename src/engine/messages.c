#include "engine/messages.h"
#include "engine/fields.h"
#include "engine/media.h"
#include "http/json.h"

#include <event2/buffer.h>
#include <stdio.h>
#include <string.h>

#define MAX_UNPARSED_BRACKETS 512

struct message_reader {
	struct messages *messages;
	const struct model *model;
	struct refusal *refusal;
	size_t index;
	char param[64];
	struct evbuffer *text; /* of consecutive parts, which are joined as they are */
};

static const char *name_param(struct message_reader *reader, const char *member)
{
	snprintf(reader->param, sizeof(reader->param), "messages[%zu].%s", reader->index, member);
	return reader->param;
}

static json_t *escape(struct message_reader *reader, struct span text)
{
	reader->messages->text_bytes += text.size;
	return escape_text(&reader->model->escapes, text, true);
}

static json_t *take_text(struct message_reader *reader)
{
	size_t size = evbuffer_get_length(reader->text);
	json_t *text =
		escape(reader, (struct span){(char *)evbuffer_pullup(reader->text, -1), size});

	evbuffer_drain(reader->text, size);
	return text;
}

static void add_text_part(struct message_reader *reader, json_t *parts)
{
	if (evbuffer_get_length(reader->text) > 0)
		json_array_append_new(
			parts, json_pack("{s:s,s:o}", "type", "text", "text", take_text(reader)));
}

static bool read_part(struct message_reader *reader, const json_t *part, json_t *parts)
{
	const char *param = reader->param;
	const json_t *type = field(part, "type");
	struct span text = span_of(field(part, "text"));

	if (!json_is_string(type) || is_text(type, "text"))
		return text.bytes ? evbuffer_add(reader->text, text.bytes, text.size) == 0
		                  : refuse(reader->refusal, INVALID, param,
		                           "each part of '%s' needs a string 'text'", param);
	if (++reader->messages->media_count > REQUEST_MAX_MEDIA)
		return refuse(reader->refusal, INVALID, param,
		              "with '%s' the request has more than %d images and sounds", param,
		              REQUEST_MAX_MEDIA);
	add_text_part(reader, parts);
	return json_array_append_new(parts,
	                             media_read(part, reader->model, param, reader->refusal)) == 0;
}

static json_t *read_content(struct message_reader *reader, const json_t *content)
{
	const char *param = name_param(reader, "content");

	if (json_is_string(content))
		return escape(reader, span_of(content));
	json_t *parts = json_array();
	bool valid =
		json_is_array(content) || refuse(reader->refusal, INVALID, param,
	                                         "'%s' must be a string or a list of parts", param);

	for (size_t i = 0; valid && i < json_array_size(content); i++)
		valid = read_part(reader, json_array_get(content, i), parts);
	if (valid && json_array_size(parts) > 0) {
		add_text_part(reader, parts);
		return parts;
	}
	json_decref(parts);
	return valid ? take_text(reader) : NULL;
}

/*
 * The server's parser takes some text that ours does not: a huge number, a byte order mark, or any
 * depth, which then overflows its stack.
 */
static bool is_safe_unparsed(const struct escapes *escapes, struct span text)
{
	size_t brackets = 0;

	for (size_t at = 0; at < text.size; at++)
		brackets += text.bytes[at] == '[' || text.bytes[at] == '{';
	return brackets <= MAX_UNPARSED_BRACKETS && !escape_may_hide_control(escapes, text);
}

/* The server parses arguments, so an escape sequence in them could spell a control token too. */
static json_t *read_arguments(struct message_reader *reader, json_t *arguments)
{
	struct span text = span_of(arguments);
	json_t *parsed = text.bytes ? json_loadb(text.bytes, text.size,
	                                         JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
	                            : json_incref(arguments);
	bool as_written = text.bytes != NULL;

	if (!parsed && text.bytes && is_safe_unparsed(&reader->model->escapes, text))
		return escape(reader, text);
	if (!parsed && text.bytes) {
		parsed = json_parse_mended(text.bytes, text.size, NULL);
		as_written = false;
	}
	json_t *escaped = parsed ? escape_json(&reader->model->escapes, parsed) : NULL;
	json_t *result = NULL;

	if (escaped && as_written && json_equal(parsed, escaped)) {
		result = escape(reader, text);
	} else if (escaped) {
		char *dump = json_dumps(escaped, JSON_ENCODE_ANY);

		result = json_string(dump);
		free(dump);
	}
	json_decref(parsed);
	json_decref(escaped);
	return result;
}

static void copy_text(struct message_reader *reader, json_t *to, const char *name,
                      const json_t *value)
{
	if (json_is_string(value))
		json_object_set_new(to, name, escape(reader, span_of(value)));
}

static bool read_tool_calls(struct message_reader *reader, json_t *message, const json_t *given)
{
	const char *param = name_param(reader, "tool_calls");

	if (!given || is_among(given, "[[]]"))
		return true;
	json_t *calls = json_array();
	json_object_set_new(message, "tool_calls", calls);
	for (size_t i = 0; i == 0 || i < json_array_size(given); i++) {
		const json_t *function = field(json_array_get(given, i), "function");
		json_t *arguments = read_arguments(reader, field(function, "arguments"));

		if (!arguments || !json_is_string(field(function, "name"))) {
			json_decref(arguments);
			return refuse(
				reader->refusal, INVALID, param,
				"each of '%s' needs a 'function' with a 'name', and 'arguments' "
				"in JSON",
				param);
		}
		json_t *call = json_pack("{s:s,s:{s:o,s:o}}", "type", "function", "function",
		                         "name", escape(reader, span_of(field(function, "name"))),
		                         "arguments", arguments);
		copy_text(reader, call, "id", field(json_array_get(given, i), "id"));
		json_array_append_new(calls, call);
	}
	return true;
}

static bool read_role(struct message_reader *reader, json_t *message, json_t *role)
{
	const char *param = name_param(reader, "role");

	if (is_text(role, "developer"))
		return json_object_set_new(message, "role", json_string("system")) == 0;
	if (is_text(role, "system") || is_text(role, "user") || is_text(role, "assistant") ||
	    is_text(role, "tool"))
		return json_object_set(message, "role", role) == 0;
	return refuse(reader->refusal, INVALID, param,
	              "'%s' must be system, developer, user, assistant or tool", param);
}

static bool read_message(struct message_reader *reader, const json_t *given)
{
	static const char *const unsupported[] = {"function_call", "audio"};
	const json_t *content = field(given, "content");
	json_t *message = json_object();

	json_array_append_new(reader->messages->list, message);
	for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
		const json_t *extra = field(given, unsupported[i]);
		const char *param = name_param(reader, unsupported[i]);

		if (extra && !is_among(extra, "[[]]"))
			return refuse(reader->refusal, UNSUPPORTED, param,
			              "the built-in engine cannot honour '%s'", param);
	}
	if (!read_role(reader, message, field(given, "role")) ||
	    !read_tool_calls(reader, message, field(given, "tool_calls")))
		return false;
	copy_text(reader, message, "name", field(given, "name"));
	copy_text(reader, message, "tool_call_id", field(given, "tool_call_id"));
	copy_text(reader, message, "reasoning_content",
	          field(given,
	                field(given, "reasoning_content") ? "reasoning_content" : "reasoning"));
	bool is_silent = !content && is_text(field(given, "role"), "assistant");
	return json_object_set_new(message, "content",
	                           is_silent ? json_string("") : read_content(reader, content)) ==
	       0;
}

bool messages_read(struct messages *messages, const json_t *given, const struct model *model,
                   struct refusal *refusal)
{
	size_t count = json_array_size(given);

	if (count == 0 || count > REQUEST_MAX_MESSAGES)
		return refuse(refusal, INVALID, "messages",
		              "'messages' must be a list of 1 to %d messages",
		              REQUEST_MAX_MESSAGES);
	struct message_reader reader = {messages, model, refusal, .text = evbuffer_new()};

	messages->list = json_array();
	while (reader.index < count && read_message(&reader, json_array_get(given, reader.index)))
		reader.index++;
	evbuffer_free(reader.text);
	return reader.index == count;
}

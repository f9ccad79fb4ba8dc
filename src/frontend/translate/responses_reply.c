/* Writes a reply of OpenAI's Responses API. */
#include "frontend/translate/reply_translator.h"
#include "http/json.h"

#include <inttypes.h>
#include <string.h>

static json_t *item_id(const struct reply_translator *reply, const struct reply_part *part)
{
	static const char *const prefixes[] = {"msg", "rs", "fc"};

	return json_sprintf("%s_%016" PRIx64 "%zu", prefixes[part->kind], reply->id, part->index);
}

/* How the client knows the tool, if that differs from its name in the chat; or NULL. */
static const json_t *tool_of(const struct reply_translator *reply, const struct reply_part *part)
{
	return member(reply->translation->tools, json_string_value(part->name));
}

static bool is_custom_call(const struct reply_translator *reply, const struct reply_part *part)
{
	return part->kind == PART_CALL && json_is_true(member(tool_of(reply, part), "custom"));
}

static json_t *custom_input(const struct reply_part *part)
{
	json_t *arguments = reply_part_arguments(part);
	json_t *input = member(arguments, "input");
	json_t *text = json_is_string(input) ? json_incref(input) : reply_part_text(part);

	json_decref(arguments);
	return text;
}

/* Takes over text. */
static json_t *content_part(const struct reply_part *part, json_t *text)
{
	if (part->kind == PART_REASONING)
		return json_pack("{s:s,s:o}", "type", "reasoning_text", "text", text);
	return json_pack("{s:s,s:o,s:[],s:[]}", "type", "output_text", "text", text, "annotations",
	                 "logprobs");
}

static json_t *call_text(const struct reply_translator *reply, const struct reply_part *part)
{
	if (is_custom_call(reply, part))
		return custom_input(part);
	return evbuffer_get_length(part->text) ? reply_part_text(part) : json_string("{}");
}

static json_t *call_json(const struct reply_translator *reply, const struct reply_part *part,
                         bool is_done)
{
	const json_t *tool = tool_of(reply, part);
	bool is_custom = is_custom_call(reply, part);

	return json_pack("{s:s,s:O,s:O,s:O*,s:o}", "type",
	                 is_custom ? "custom_tool_call" : "function_call", "call_id", part->call_id,
	                 "name", tool ? member(tool, "name") : part->name, "namespace",
	                 member(tool, "namespace"), is_custom ? "input" : "arguments",
	                 is_done ? call_text(reply, part) : json_string(""));
}

static json_t *item_json(const struct reply_translator *reply, const struct reply_part *part,
                         bool is_done)
{
	bool is_cut = reply->is_cut && part->index + 1 == reply->part_count;
	const char *status = !is_done ? "in_progress" : is_cut ? "incomplete" : "completed";
	json_t *item = json_pack("{s:o,s:s}", "id", item_id(reply, part), "status", status);

	if (part->kind == PART_CALL) {
		json_object_update_new(item, call_json(reply, part, is_done));
		return item;
	}
	json_object_update_new(
		item, part->kind == PART_TEXT
			      ? json_pack("{s:s,s:s}", "type", "message", "role", "assistant")
			      : json_pack("{s:s,s:[]}", "type", "reasoning", "summary"));
	json_object_set_new(
		item, "content",
		json_pack("[o*]", is_done ? content_part(part, reply_part_text(part)) : NULL));
	return item;
}

static json_t *usage_json(struct reply_usage usage)
{
	return json_pack("{s:I,s:{s:I,s:i},s:I,s:{s:I},s:I}", "input_tokens", usage.prompt,
	                 "input_tokens_details", "cached_tokens", usage.cached,
	                 "cache_write_tokens", 0, "output_tokens", usage.completion,
	                 "output_tokens_details", "reasoning_tokens", usage.reasoning,
	                 "total_tokens", usage.prompt + usage.completion);
}

static json_t *response_json(const struct reply_translator *reply, const char *status, size_t items)
{
	json_t *output = json_array();
	json_t *response =
		json_pack("{s:o,s:s,s:I,s:s,s:n,s:n,s:o,s:n}", "id",
	                  json_sprintf("resp_%016" PRIx64, reply->id), "object", "response",
	                  "created_at", (json_int_t)reply->created, "status", status, "error",
	                  "incomplete_details", "output", output, "usage");

	for (size_t i = 0; i < items; i++)
		json_array_append_new(output, item_json(reply, &reply->parts[i], true));
	json_object_set(response, "model", reply->translation->model);
	return response;
}

static json_t *whole_reply(const struct reply_translator *reply)
{
	json_t *response =
		response_json(reply, reply->is_cut ? "incomplete" : "completed", reply->part_count);

	json_object_set_new(response, "usage", usage_json(reply->usage));
	if (reply->is_cut)
		json_object_set_new(response, "incomplete_details",
		                    json_pack("{s:s}", "reason", "max_output_tokens"));
	return response;
}

/* Takes over fields. */
static void emit(struct reply_translator *reply, const char *type, json_t *fields)
{
	json_t *event = json_pack("{s:s,s:I}", "type", type, "sequence_number", reply->events);

	json_object_update_new(event, fields);
	if (member(event, "response"))
		reply_emit_with_echo(reply, event);
	else
		reply_emit(reply, event);
}

static void emit_item(struct reply_translator *reply, const struct reply_part *part, bool is_done)
{
	emit(reply, is_done ? "response.output_item.done" : "response.output_item.added",
	     json_pack("{s:I,s:o}", "output_index", (json_int_t)part->index, "item",
	               item_json(reply, part, is_done)));
}

/* An event within an item. Takes over value. */
static void emit_within(struct reply_translator *reply, const struct reply_part *part,
                        const char *type, const char *field, json_t *value)
{
	json_t *fields = json_pack("{s:o,s:I,s:o}", "item_id", item_id(reply, part), "output_index",
	                           (json_int_t)part->index, field, value);

	if (part->kind != PART_CALL)
		json_object_set_new(fields, "content_index", json_integer(0));
	if (part->kind == PART_TEXT && json_is_string(value))
		json_object_set_new(fields, "logprobs", json_array());
	emit(reply, type, fields);
}

static void begin(struct reply_translator *reply)
{
	json_t *fields = json_pack("{s:o}", "response", response_json(reply, "in_progress", 0));

	emit(reply, "response.created", json_incref(fields));
	emit(reply, "response.in_progress", fields);
}

static void open_part(struct reply_translator *reply, const struct reply_part *part)
{
	emit_item(reply, part, false);
	if (part->kind != PART_CALL)
		emit_within(reply, part, "response.content_part.added", "part",
		            content_part(part, json_string("")));
}

static void extend_part(struct reply_translator *reply, const struct reply_part *part, json_t *text)
{
	static const char *const types[] = {"response.output_text.delta",
	                                    "response.reasoning_text.delta",
	                                    "response.function_call_arguments.delta"};

	/* A custom tool's input can be taken out of the arguments only when they are whole. */
	if (is_custom_call(reply, part))
		json_decref(text);
	else
		emit_within(reply, part, types[part->kind], "delta", text);
}

static void close_part(struct reply_translator *reply, const struct reply_part *part)
{
	if (is_custom_call(reply, part)) {
		emit_within(reply, part, "response.custom_tool_call_input.delta", "delta",
		            custom_input(part));
		emit_within(reply, part, "response.custom_tool_call_input.done", "input",
		            custom_input(part));
	} else if (part->kind == PART_CALL) {
		emit_within(reply, part, "response.function_call_arguments.done", "arguments",
		            call_text(reply, part));
	} else {
		emit_within(reply, part,
		            part->kind == PART_TEXT ? "response.output_text.done"
		                                    : "response.reasoning_text.done",
		            "text", reply_part_text(part));
		emit_within(reply, part, "response.content_part.done", "part",
		            content_part(part, reply_part_text(part)));
	}
	emit_item(reply, part, true);
}

static void end(struct reply_translator *reply)
{
	emit(reply, reply->is_cut ? "response.incomplete" : "response.completed",
	     json_pack("{s:o}", "response", whole_reply(reply)));
}

static json_t *error_body(unsigned status, const char *code, const char *param, const char *message)
{
	return http_error_json(status, error_code_for(status, code, message), param, message);
}

/* It also has the `error` member of a chat's, on which OpenAI's clients raise. */
static json_t *error_event(unsigned status, const char *code, const char *param,
                           const char *message)
{
	json_t *event = error_body(status, code, param, message);

	json_object_update(event, member(event, "error"));
	json_object_update_new(event,
	                       json_pack("{s:s,s:i}", "type", "error", "sequence_number", 0));
	return event;
}

/* Codex goes by this code alone, and sends the request again for any that it does not know. */
static json_t *failure_json(unsigned status, const char *code, const char *message)
{
	code = error_code_for(status, code, message);
	if (!code || strcmp(code, TOO_LONG_CODE) != 0)
		code = status == 429  ? "rate_limit_exceeded"
		       : status < 500 ? "invalid_prompt"
		                      : "server_error";
	return json_pack("{s:s,s:o}", "code", code, "message", json_lossy_text(message));
}

/* Of a stream that has had no other event. */
static json_t *failed_event(unsigned status, const char *code, const char *message)
{
	return json_pack("{s:s,s:i,s:{s:s,s:s,s:o,s:[]}}", "type", "response.failed",
	                 "sequence_number", 1, "response", "object", "response", "status", "failed",
	                 "error", failure_json(status, code, message), "output");
}

static void break_off(struct reply_translator *reply, unsigned status, const char *code,
                      const char *message)
{
	json_t *event = error_event(status, code, NULL, message);
	json_t *response = response_json(reply, "failed", reply->closed);

	json_object_del(event, "sequence_number");
	emit(reply, "error", event);
	json_object_set_new(response, "error", failure_json(status, code, message));
	emit(reply, "response.failed", json_pack("{s:o}", "response", response));
}

static const struct http_error_format errors = {error_body, error_event, failed_event};

const struct dialect responses_dialect = {
	.path = "/v1/responses",
	.errors = &errors,
	.read_request = responses_read_request,
	.whole_reply = whole_reply,
	.begin = begin,
	.open_part = open_part,
	.extend_part = extend_part,
	.close_part = close_part,
	.end = end,
	.break_off = break_off,
};

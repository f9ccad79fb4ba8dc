/* Writes a reply of Anthropic's Messages API. */
#include "frontend/translate/reply_translator.h"

#include <inttypes.h>
#include <string.h>

/* Clients expect one, and may drop a block without it. Nothing checks it. */
#define SIGNATURE "unsigned"

static json_t *block_json(const struct reply_part *part, bool is_done)
{
	if (part->kind == PART_CALL)
		return json_pack("{s:s,s:O,s:O,s:o}", "type", "tool_use", "id", part->call_id,
		                 "name", part->name, "input",
		                 is_done ? reply_part_arguments(part) : json_object());
	json_t *text = is_done ? reply_part_text(part) : json_string("");
	if (part->kind == PART_TEXT)
		return json_pack("{s:s,s:o}", "type", "text", "text", text);
	return json_pack("{s:s,s:o,s:s}", "type", "thinking", "thinking", text, "signature",
	                 is_done ? SIGNATURE : "");
}

/* Here input_tokens leaves out those that came from the cache. */
static json_t *usage_json(struct reply_usage usage)
{
	return json_pack("{s:I,s:I,s:i,s:I}", "input_tokens", usage.prompt - usage.cached,
	                 "cache_read_input_tokens", usage.cached, "cache_creation_input_tokens", 0,
	                 "output_tokens", usage.completion);
}

static json_t *stop_json(const struct reply_translator *reply)
{
	const char *reason = reply->stop_sequence ? "stop_sequence" : "end_turn";

	for (size_t i = 0; i < reply->part_count; i++)
		if (reply->parts[i].kind == PART_CALL)
			reason = "tool_use";
	return json_pack("{s:s,s:O?}", "stop_reason", reply->is_cut ? "max_tokens" : reason,
	                 "stop_sequence", reply->stop_sequence);
}

static json_t *empty_message(const struct reply_translator *reply)
{
	return json_pack("{s:o,s:s,s:s,s:O?,s:[],s:n,s:n,s:o}", "id",
	                 json_sprintf("msg_%016" PRIx64, reply->id), "type", "message", "role",
	                 "assistant", "model", reply->translation->model, "content", "stop_reason",
	                 "stop_sequence", "usage", usage_json(reply->usage));
}

static json_t *whole_reply(const struct reply_translator *reply)
{
	json_t *message = empty_message(reply);

	for (size_t i = 0; i < reply->part_count; i++)
		json_array_append_new(member(message, "content"),
		                      block_json(&reply->parts[i], true));
	json_object_update_new(message, stop_json(reply));
	return message;
}

static json_t *token_count(const struct reply_translator *reply)
{
	return json_pack("{s:I}", "input_tokens", reply->usage.prompt);
}

static void begin(struct reply_translator *reply)
{
	reply_emit(reply, json_pack("{s:s,s:o}", "type", "message_start", "message",
	                            empty_message(reply)));
}

static void open_part(struct reply_translator *reply, const struct reply_part *part)
{
	reply_emit(reply,
	           json_pack("{s:s,s:I,s:o}", "type", "content_block_start", "index",
	                     (json_int_t)part->index, "content_block", block_json(part, false)));
}

static void emit_delta(struct reply_translator *reply, const struct reply_part *part,
                       const char *type, const char *field, json_t *text)
{
	reply_emit(reply, json_pack("{s:s,s:I,s:{s:s,s:o}}", "type", "content_block_delta", "index",
	                            (json_int_t)part->index, "delta", "type", type, field, text));
}

static void extend_part(struct reply_translator *reply, const struct reply_part *part, json_t *text)
{
	static const char *const names[][2] = {{"text_delta", "text"},
	                                       {"thinking_delta", "thinking"},
	                                       {"input_json_delta", "partial_json"}};

	emit_delta(reply, part, names[part->kind][0], names[part->kind][1], text);
}

static void close_part(struct reply_translator *reply, const struct reply_part *part)
{
	if (part->kind == PART_REASONING)
		emit_delta(reply, part, "signature_delta", "signature", json_string(SIGNATURE));
	reply_emit(reply, json_pack("{s:s,s:I}", "type", "content_block_stop", "index",
	                            (json_int_t)part->index));
}

static void end(struct reply_translator *reply)
{
	reply_emit(reply, json_pack("{s:s,s:o,s:o}", "type", "message_delta", "delta",
	                            stop_json(reply), "usage", usage_json(reply->usage)));
	reply_emit(reply, json_pack("{s:s}", "type", "message_stop"));
}

static const char *error_type(unsigned status)
{
	switch (status) {
	case 401:
		return "authentication_error";
	case 403:
		return "permission_error";
	case 404:
		return "not_found_error";
	case 413:
		return "request_too_large";
	case 429:
		return "rate_limit_error";
	case 503:
		return "overloaded_error";
	default:
		return status >= 500 ? "api_error" : "invalid_request_error";
	}
}

/* Claude Code compacts its conversation on an error that begins with these words. */
static json_t *error_json(unsigned status, const char *code, const char *param, const char *message)
{
	code = error_code_for(status, code, message);
	bool is_too_long = code && strcmp(code, TOO_LONG_CODE) == 0;
	char *text = xformat("%s%s", is_too_long ? "prompt is too long: " : "", message);
	json_t *json = http_error_json(status, code, param, text);

	free(text);
	json_object_set_new(json, "type", json_string("error"));
	json_object_set_new(member(json, "error"), "type", json_string(error_type(status)));
	return json;
}

static void break_off(struct reply_translator *reply, unsigned status, const char *code,
                      const char *message)
{
	reply_emit(reply, error_json(status, code, NULL, message));
}

static const struct http_error_format errors = {.body = error_json, .event = error_json};

const struct dialect messages_dialect = {
	.path = "/v1/messages",
	.errors = &errors,
	.read_request = messages_read_request,
	.whole_reply = whole_reply,
	.begin = begin,
	.open_part = open_part,
	.extend_part = extend_part,
	.close_part = close_part,
	.end = end,
	.break_off = break_off,
};

const struct dialect count_tokens_dialect = {
	.path = "/v1/messages/count_tokens",
	.errors = &errors,
	.read_request = messages_read_request,
	.counts_only = true,
	.whole_reply = token_count,
};

/* Reads a request of Anthropic's Messages API. */
#include "frontend/translate/translation.h"

#include <string.h>

static bool read_image(struct translation *translation, const json_t *source, json_t *parts)
{
	const char *type = json_string_value(member(source, "media_type"));
	const char *data = json_string_value(member(source, "data"));
	json_t *url = member(source, "url");

	if (is_word(member(source, "type"), "base64") && type && data)
		url = json_sprintf("data:%s;base64,%s", type, data);
	else if (is_word(member(source, "type"), "url") && json_is_string(url))
		json_incref(url);
	else
		return translation_unsupported(
			translation, "has an image whose 'source' is neither base64, with "
				     "'media_type' and 'data', nor a url");
	return json_array_append_new(parts, image_part(url)) == 0;
}

static bool add_text(struct translation *translation, json_t *text, json_t *parts)
{
	return json_is_string(text) ? json_array_append_new(parts, text_part(text)) == 0
	                            : translation_invalid(translation, "has a block with no text");
}

static bool add_texts(struct translation *translation, json_t *content, json_t *parts)
{
	if (!json_is_array(content))
		return add_text(translation, content, parts);
	for (size_t i = 0; i < json_array_size(content); i++)
		if (!add_text(translation, member(json_array_get(content, i), "text"), parts))
			return false;
	return true;
}

/* What a client's search for tools found. Every tool of the request is offered anyway. */
static bool add_reference(struct translation *translation, const json_t *name, json_t *parts)
{
	json_t *line = json_is_string(name)
	                       ? json_sprintf("Tool available: %s\n", json_string_value(name))
	                       : NULL;
	bool valid = add_text(translation, line, parts);

	json_decref(line);
	return valid;
}

/* A block that becomes content of a message. */
static bool read_part(struct translation *translation, const json_t *block, json_t *parts)
{
	const json_t *type = member(block, "type"), *source = member(block, "source");

	if (is_word(type, "text"))
		return add_text(translation, member(block, "text"), parts);
	if (is_word(type, "image"))
		return read_image(translation, source, parts);
	if (is_word(type, "tool_reference"))
		return add_reference(translation, member(block, "tool_name"), parts);
	if (is_word(type, "search_result"))
		return add_texts(translation, member(block, "content"), parts);
	if (is_word(type, "document") && is_word(member(source, "type"), "text"))
		return add_text(translation, member(source, "data"), parts);
	if (is_word(type, "document") && is_word(member(source, "type"), "content"))
		return add_texts(translation, member(source, "content"), parts);
	return translation_unsupported(
		translation,
		"has a block of type '%.40s' that kvyard cannot pass on; send "
		"text, images, or documents of plain text",
		type_name(block));
}

static bool read_tool_use(struct translation *translation, const json_t *block)
{
	json_t *id = member(block, "id"), *name = member(block, "name");
	const json_t *input = member(block, "input");

	if (!json_is_string(id) || !json_is_string(name) || !json_is_object(input))
		return translation_invalid(translation,
		                           "has a tool_use without an 'id', 'name' and 'input'");
	translation_add_call(translation, id, json_incref(name), arguments_text(input));
	return true;
}

static bool read_tool_result(struct translation *translation, const json_t *block)
{
	json_t *id = member(block, "tool_use_id"), *content = member(block, "content");

	if (!json_is_string(id))
		return translation_invalid(translation,
		                           "has a tool_result without a 'tool_use_id'");
	json_t *parts = json_array();
	bool valid = !content || json_is_array(content) || add_text(translation, content, parts);

	for (size_t i = 0; valid && i < json_array_size(content); i++)
		valid = read_part(translation, json_array_get(content, i), parts);
	translation_add_result(translation, id, parts);
	return valid;
}

static bool read_block(struct translation *translation, const json_t *block, bool of_assistant,
                       json_t *parts)
{
	const json_t *type = member(block, "type");

	if (of_assistant && is_word(type, "tool_use"))
		return read_tool_use(translation, block);
	if (!of_assistant && is_word(type, "tool_result"))
		return read_tool_result(translation, block);
	if (!of_assistant || !(is_word(type, "thinking") || is_word(type, "redacted_thinking")))
		return read_part(translation, block, parts);
	translation_add_reasoning(translation, member(block, "thinking"));
	return true;
}

static bool read_message(struct translation *translation, const char *role, json_t *content)
{
	bool of_assistant = strcmp(role, "assistant") == 0;

	if (!json_is_string(content) && !json_is_array(content))
		return translation_invalid(translation, "needs a string or a list of blocks");
	json_t *parts = json_array();
	bool valid = json_is_array(content) || add_text(translation, content, parts);

	for (size_t i = 0; valid && i < json_array_size(content); i++)
		valid = read_block(translation, json_array_get(content, i), of_assistant, parts);
	/* A user's turn that has only tool results is no message of its own. */
	if (json_array_size(parts) > 0 || of_assistant)
		translation_add_message(translation, role, parts);
	else
		json_decref(parts);
	return valid;
}

/* A last message of the assistant is the start of the reply. */
static void continue_prefill(struct translation *translation)
{
	const json_t *last =
		json_array_get(translation->messages, json_array_size(translation->messages) - 1);

	if (is_word(member(last, "role"), "assistant") && !member(last, "tool_calls"))
		json_object_update_new(translation->chat,
		                       json_pack("{s:b,s:b}", "continue_final_message", true,
		                                 "add_generation_prompt", false));
}

static bool read_messages(struct translation *translation, const json_t *request)
{
	const json_t *messages = member(request, "messages");
	json_t *system = member(request, "system");

	translation_at(translation, "system");
	if (system && !is_word(system, "") && !read_message(translation, "system", system))
		return false;
	translation_at(translation, "messages");
	if (json_array_size(messages) == 0)
		return translation_invalid(translation, "must be a list of at least one message");
	for (size_t i = 0; i < json_array_size(messages); i++) {
		const json_t *message = json_array_get(messages, i),
			     *role = member(message, "role");

		translation_at(translation, "messages[%zu]", i);
		if (!is_word(role, "user") && !is_word(role, "assistant") &&
		    !is_word(role, "system"))
			return translation_invalid(translation,
			                           "needs a 'role' of user or assistant");
		if (!read_message(translation, json_string_value(role), member(message, "content")))
			return false;
	}
	continue_prefill(translation);
	return true;
}

static bool read_tools(struct translation *translation, const json_t *tools)
{
	translation_at(translation, "tools");
	if (tools && !json_is_array(tools))
		return translation_invalid(translation, "must be a list");
	for (size_t i = 0; i < json_array_size(tools); i++) {
		const json_t *tool = json_array_get(tools, i), *type = member(tool, "type");
		json_t *name = member(tool, "name"), *schema = member(tool, "input_schema");

		translation_at(translation, "tools[%zu]", i);
		if (type && !is_word(type, "custom"))
			return translation_unsupported(
				translation,
				"is Anthropic's own tool '%.40s'; kvyard takes "
				"only tools that have an 'input_schema'",
				type_name(tool));
		if (!json_is_string(name) || !json_is_object(schema))
			return translation_invalid(translation,
			                           "needs a 'name' and an 'input_schema'");
		translation_add_tool(translation, json_incref(name), tool, schema);
	}
	return true;
}

static bool read_tool_choice(struct translation *translation, json_t *choice)
{
	json_t *type = member(choice, "type");

	translation_at(translation, "tool_choice");
	if (json_is_true(member(choice, "disable_parallel_tool_use")))
		translation_copy(translation, "parallel_tool_calls", json_false());
	if (is_word(type, "auto") || is_word(type, "none"))
		translation_copy(translation, "tool_choice", type);
	else if (is_word(type, "any"))
		json_object_set_new(translation->chat, "tool_choice", json_string("required"));
	else if (is_word(type, "tool") && json_is_string(member(choice, "name")))
		translation_force_tool(translation, member(choice, "name"));
	else if (choice)
		return translation_invalid(
			translation, "needs a 'type' of auto, any, none, or tool with a 'name'");
	return true;
}

static void read_thinking(struct translation *translation, const json_t *request)
{
	const json_t *thinking = member(request, "thinking");
	json_t *effort = member(member(request, "output_config"), "effort");
	json_t *chat = translation->chat;

	/* Open models know no effort above this. */
	if (is_word(effort, "xhigh") || is_word(effort, "max"))
		json_object_set_new(chat, "reasoning_effort", json_string("high"));
	else
		translation_copy(translation, "reasoning_effort", effort);
	if (!thinking)
		return;
	if (!member(chat, "chat_template_kwargs"))
		json_object_set_new(chat, "chat_template_kwargs", json_object());
	json_object_set_new(member(chat, "chat_template_kwargs"), "enable_thinking",
	                    json_boolean(!is_word(member(thinking, "type"), "disabled")));
	translation_copy(translation, "reasoning_budget_tokens", member(thinking, "budget_tokens"));
}

static bool read_options(struct translation *translation, const json_t *request)
{
	const json_t *format = member(member(request, "output_config"), "format");
	json_t *limit = member(request, "max_tokens");

	translation_at(translation, "max_tokens");
	if (limit && json_integer_value(limit) < 1)
		return translation_invalid(translation, "must be a whole number from 1");
	translation_copy(translation, "max_tokens", limit);
	translation_copy(translation, "stop", member(request, "stop_sequences"));
	read_thinking(translation, request);
	translation_at(translation, format ? "output_config.format" : "output_format");
	if (!format)
		format = member(request, "output_format");
	return !format || translation_set_schema(translation, format);
}

bool messages_read_request(struct translation *translation, json_t *request)
{
	static const char *const stateful[] = {"container", NULL};

	translation_at(translation, "mcp_servers");
	if (json_array_size(member(request, "mcp_servers")) > 0)
		return translation_unsupported(
			translation, "are hosted tools, and kvyard runs no tools; leave them out");
	return translation_refuse_state(translation, request, stateful) &&
	       read_messages(translation, request) &&
	       read_tools(translation, member(request, "tools")) &&
	       read_tool_choice(translation, member(request, "tool_choice")) &&
	       read_options(translation, request);
}

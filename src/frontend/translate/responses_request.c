/* Reads a request of OpenAI's Responses API. */
#include "frontend/translate/translation.h"
#include "http/json.h"

#include <string.h>

#define NAMESPACE_SEPARATOR "__"
/* Each tool of a namespace repeats its name, and these tools are kept until the reply ends. */
#define MAX_NAMESPACE_BYTES 256
#define MAX_RENAMED_TOOLS 4096

static bool read_part(struct translation *translation, const json_t *part, json_t *parts)
{
	const json_t *type = member(part, "type");
	json_t *text = member(part, is_word(type, "refusal") ? "refusal" : "text");
	json_t *url = member(part, "image_url");

	if (is_word(type, "input_text") || is_word(type, "output_text") || is_word(type, "text") ||
	    is_word(type, "refusal"))
		return json_is_string(text)
		               ? json_array_append_new(parts, text_part(text)) == 0
		               : translation_invalid(translation, "has a part with no 'text'");
	if (is_word(type, "input_image"))
		return json_is_string(url)
		               ? json_array_append_new(parts, image_part(json_incref(url))) == 0
		               : translation_unsupported(translation,
		                                         "has an image with no 'image_url'; kvyard "
		                                         "keeps no files for a 'file_id'");
	if (is_word(type, "input_audio"))
		return json_array_append_new(parts,
		                             json_pack("{s:O,s:O?}", "type", type, "input_audio",
		                                       member(part, "input_audio"))) == 0;
	return translation_unsupported(translation,
	                               "has a part of type '%.40s'; send text, images or audio",
	                               type_name(part));
}

/* NULL when it is refused. */
static json_t *read_content(struct translation *translation, json_t *content)
{
	if (json_is_string(content))
		return json_pack("[o]", text_part(content));
	json_t *parts = json_array();
	bool valid = json_is_array(content) ||
	             translation_invalid(translation, "needs a string or a list of parts");

	for (size_t i = 0; valid && i < json_array_size(content); i++)
		valid = read_part(translation, json_array_get(content, i), parts);
	if (valid)
		return parts;
	json_decref(parts);
	return NULL;
}

static bool read_message(struct translation *translation, const json_t *item)
{
	const json_t *role = member(item, "role");
	bool is_system = is_word(role, "system") || is_word(role, "developer");

	if (!is_system && !is_word(role, "user") && !is_word(role, "assistant"))
		return translation_invalid(
			translation, "needs a 'role' of user, assistant, system or developer");
	json_t *parts = read_content(translation, member(item, "content"));
	if (parts)
		translation_add_message(translation, is_system ? "system" : json_string_value(role),
		                        parts);
	return parts != NULL;
}

/* A chat has no namespaces. */
static json_t *chat_name(const json_t *space, json_t *name)
{
	return json_is_string(space)
	               ? json_sprintf("%s" NAMESPACE_SEPARATOR "%s", json_string_value(space),
	                              json_string_value(name))
	               : json_incref(name);
}

/* A custom tool takes free text, which a chat carries as a function's one argument. */
static json_t *arguments_of_input(json_t *input)
{
	json_t *object = json_pack("{s:O}", "input", input);
	json_t *string = arguments_text(object);

	json_decref(object);
	return string;
}

static bool read_call(struct translation *translation, const json_t *item, bool is_custom)
{
	const char *field = is_custom ? "input" : "arguments";
	json_t *id = member(item, "call_id"), *name = member(item, "name");
	json_t *text = member(item, field);

	if (!json_is_string(id) || !json_is_string(name) || !json_is_string(text))
		return translation_invalid(translation,
		                           "needs the strings 'call_id', 'name' and '%s'", field);
	translation_add_call(translation, id, chat_name(member(item, "namespace"), name),
	                     is_custom ? arguments_of_input(text) : json_incref(text));
	return true;
}

static bool read_output(struct translation *translation, const json_t *item)
{
	json_t *id = member(item, "call_id");

	if (!json_is_string(id))
		return translation_invalid(translation, "needs a 'call_id'");
	json_t *parts = read_content(translation, member(item, "output"));
	if (parts)
		translation_add_result(translation, id, parts);
	return parts != NULL;
}

/* Some clients send back only the summary. What another provider encrypted means nothing here. */
static void read_reasoning(struct translation *translation, const json_t *item)
{
	const json_t *content = member(item, "content");
	const json_t *parts = json_array_size(content) ? content : member(item, "summary");

	for (size_t i = 0; i < json_array_size(parts); i++)
		translation_add_reasoning(translation, member(json_array_get(parts, i), "text"));
}

static bool read_item(struct translation *translation, const json_t *item)
{
	const json_t *type = member(item, "type");

	if (is_word(type, "item_reference") ||
	    (!type && member(item, "id") && !member(item, "role")))
		return translation_unsupported(
			translation, "is an item_reference, and kvyard keeps no items; send "
				     "the item itself");
	if (!type || is_word(type, "message"))
		return read_message(translation, item);
	if (is_word(type, "function_call") || is_word(type, "custom_tool_call"))
		return read_call(translation, item, is_word(type, "custom_tool_call"));
	if (is_word(type, "function_call_output") || is_word(type, "custom_tool_call_output"))
		return read_output(translation, item);
	if (!is_word(type, "reasoning"))
		return translation_unsupported(
			translation, "has the type '%.40s', which only OpenAI's servers know",
			type_name(item));
	read_reasoning(translation, item);
	return true;
}

static bool read_input(struct translation *translation, const json_t *request)
{
	json_t *instructions = member(request, "instructions"), *input = member(request, "input");

	translation_at(translation, "instructions");
	if (instructions && !json_is_string(instructions))
		return translation_invalid(translation, "must be a string");
	if (json_string_length(instructions) > 0)
		translation_add_message(translation, "system",
		                        json_pack("[o]", text_part(instructions)));
	translation_at(translation, "input");
	if (json_is_string(input))
		translation_add_message(translation, "user", json_pack("[o]", text_part(input)));
	else if (json_array_size(input) == 0 && (!instructions || (input && !json_is_array(input))))
		return translation_invalid(translation, "must be a string or a list of items");
	for (size_t i = 0; i < json_array_size(input); i++) {
		translation_at(translation, "input[%zu]", i);
		if (!read_item(translation, json_array_get(input, i)))
			return false;
	}
	return true;
}

/* Nothing enforces the grammar, but it may be all that tells the model what to write. */
static json_t *custom_parameters(const json_t *tool)
{
	json_t *grammar = member(member(tool, "format"), "definition");

	return json_pack("{s:s,s:{s:{s:s,s:o*}},s:[s]}", "type", "object", "properties", "input",
	                 "type", "string", "description",
	                 json_is_string(grammar) ? json_sprintf("Text in this grammar:\n%s",
	                                                        json_string_value(grammar))
	                                         : NULL,
	                 "required", "input");
}

/* allowed is the list of an allowed_tools choice, as an object by name; or NULL for all. */
static bool read_tool(struct translation *translation, const json_t *tool, json_t *space,
                      const json_t *allowed)
{
	bool is_custom = is_word(member(tool, "type"), "custom");
	json_t *name = member(tool, "name");

	if (!is_custom && !is_word(member(tool, "type"), "function"))
		return translation_unsupported(
			translation,
			"is OpenAI's own tool '%.40s'; kvyard takes only function and custom "
			"tools, so leave it out",
			type_name(tool));
	if (!json_is_string(name))
		return translation_invalid(translation, "needs a 'name', beside its 'type'");
	if (allowed && !member(allowed, json_string_value(name)))
		return true;
	json_t *known_as = chat_name(space, name);
	json_t *parameters =
		is_custom ? custom_parameters(tool) : json_incref(member(tool, "parameters"));
	if (is_custom || space)
		json_object_set_new(translation->tools, json_string_value(known_as),
		                    json_pack("{s:O,s:O*,s:b}", "name", name, "namespace", space,
		                              "custom", is_custom));
	translation_add_tool(translation, known_as, tool, parameters);
	json_decref(parameters);
	return json_object_size(translation->tools) <= MAX_RENAMED_TOOLS ||
	       translation_invalid(translation,
	                           "is past the limit of %d custom and namespaced tools",
	                           MAX_RENAMED_TOOLS);
}

static bool read_tools(struct translation *translation, const json_t *tools, const json_t *allowed)
{
	translation_at(translation, "tools");
	if (tools && !json_is_array(tools))
		return translation_invalid(translation, "must be a list");
	for (size_t i = 0; i < json_array_size(tools); i++) {
		const json_t *tool = json_array_get(tools, i), *inner = member(tool, "tools");
		bool is_namespace = is_word(member(tool, "type"), "namespace");
		size_t length = json_string_length(member(tool, "name"));

		translation_at(translation, "tools[%zu]", i);
		if (is_namespace && (length == 0 || length > MAX_NAMESPACE_BYTES))
			return translation_invalid(translation, "needs a 'name' of 1 to %d bytes",
			                           MAX_NAMESPACE_BYTES);
		if (!is_namespace && !read_tool(translation, tool, NULL, allowed))
			return false;
		for (size_t j = 0; is_namespace && j < json_array_size(inner); j++)
			if (!read_tool(translation, json_array_get(inner, j), member(tool, "name"),
			               allowed))
				return false;
	}
	return true;
}

static bool read_tool_choice(struct translation *translation, const json_t *request)
{
	json_t *choice = member(request, "tool_choice"), *allowed = NULL;
	const json_t *type = member(choice, "type"), *list = member(choice, "tools");

	translation_at(translation, "tool_choice");
	if (is_word(type, "allowed_tools")) {
		allowed = json_object();
		for (size_t i = 0; i < json_array_size(list); i++)
			json_object_set_new(
				allowed, json_string_value(member(json_array_get(list, i), "name")),
				json_true());
		translation_copy(translation, "tool_choice", member(choice, "mode"));
	} else if ((is_word(type, "function") || is_word(type, "custom")) &&
	           json_is_string(member(choice, "name"))) {
		json_t *name = chat_name(member(choice, "namespace"), member(choice, "name"));

		translation_force_tool(translation, name);
		json_decref(name);
	} else if (is_word(choice, "auto") || is_word(choice, "none") ||
	           is_word(choice, "required")) {
		translation_copy(translation, "tool_choice", choice);
	} else if (choice) {
		return translation_invalid(translation,
		                           "must be auto, none or required, or name a function");
	}
	bool valid = read_tools(translation, member(request, "tools"), allowed);
	json_decref(allowed);
	return valid;
}

static bool read_options(struct translation *translation, const json_t *request)
{
	json_t *format = member(member(request, "text"), "format");
	json_t *limit = member(request, "max_output_tokens");
	const json_t *type = member(format, "type");

	translation_at(translation, "max_output_tokens");
	if (limit && json_integer_value(limit) < 1)
		return translation_invalid(translation, "must be a whole number from 1");
	translation_copy(translation, "max_tokens", limit);
	translation_copy(translation, "parallel_tool_calls",
	                 member(request, "parallel_tool_calls"));
	translation_copy(translation, "reasoning_effort",
	                 member(member(request, "reasoning"), "effort"));
	translation_at(translation, "top_logprobs");
	if (json_integer_value(member(request, "top_logprobs")) > 0)
		return translation_unsupported(translation,
		                               "is served at /v1/chat/completions only");
	translation_at(translation, "text.format");
	if (is_word(type, "json_schema"))
		return translation_set_schema(translation, format);
	if (is_word(type, "json_object"))
		translation_copy(translation, "response_format", format);
	return !format || is_word(type, "text") || is_word(type, "json_object") ||
	       translation_invalid(translation,
	                           "needs a 'type' of text, json_object or json_schema");
}

static void keep_echo(struct translation *translation, const json_t *request)
{
	static const char *const fields[] = {
		"instructions", "max_output_tokens",
		"metadata",     "parallel_tool_calls",
		"reasoning",    "temperature",
		"text",         "tool_choice",
		"tools",        "top_p",
	};
	json_t *echo = json_pack("{s:b,s:s,s:[],s:b}", "parallel_tool_calls", true, "tool_choice",
	                         "auto", "tools", "store", false);

	for (size_t i = 0; i < COUNT_OF(fields); i++)
		if (member(request, fields[i]))
			json_object_set(echo, fields[i], member(request, fields[i]));
	translation->echo = json_dump_body(echo, JSON_COMPACT);
	json_decref(echo);
}

bool responses_read_request(struct translation *translation, json_t *request)
{
	static const char *const stateful[] = {"previous_response_id", "conversation", "prompt",
	                                       "background", NULL};

	keep_echo(translation, request);
	return translation_refuse_state(translation, request, stateful) &&
	       read_input(translation, request) && read_tool_choice(translation, request) &&
	       read_options(translation, request);
}

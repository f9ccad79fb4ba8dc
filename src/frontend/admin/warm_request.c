#include "frontend/admin/warm_request.h"
#include "frontend/api/engine_request.h"

/* The built-in engine finds where a user's text begins by comparing it with "?". */
#define PLACEHOLDER "."

static bool has_messages_part(const json_t *content)
{
	static const char *const types[] = {"tool_use", "tool_result", "thinking", "image",
	                                    "document"};

	for (size_t i = 0; i < json_array_size(content); i++)
		for (size_t j = 0; j < COUNT_OF(types); j++)
			if (strcmp(type_name(json_array_get(content, i)), types[j]) == 0)
				return true;
	return false;
}

/* With none of these signs, the two APIs give the same prompt. */
static bool is_of_messages_api(const json_t *request)
{
	const json_t *messages = member(request, "messages"), *tools = member(request, "tools");
	bool found = member(request, "system") || member(request, "thinking") ||
	             member(request, "output_config");

	for (size_t i = 0; i < json_array_size(tools); i++)
		found |= member(json_array_get(tools, i), "input_schema") != NULL;
	for (size_t i = 0; i < json_array_size(messages); i++) {
		const json_t *message = json_array_get(messages, i);

		if (!member(request, "system") && is_word(member(message, "role"), "system"))
			return false;
		found |= has_messages_part(member(message, "content"));
	}
	return found;
}

static bool is_of_responses_api(const json_t *request)
{
	const json_t *tool = json_array_get(member(request, "tools"), 0);

	return !member(request, "messages") &&
	       (member(request, "input") || member(request, "instructions") ||
	        (member(tool, "name") && !member(tool, "input_schema")));
}

static void end_in_users_turn(json_t *request, const char *field)
{
	json_t *list = member(request, field);
	const json_t *last = json_array_get(list, json_array_size(list) - 1);
	const json_t *role = member(last, "role");

	if (!list || (json_is_string(list) && json_string_length(list) == 0))
		json_object_set_new(request, field, list = json_array());
	if (json_is_array(list) && !is_word(role, "user") && !is_word(role, "tool") &&
	    !member(last, "output"))
		json_array_append_new(
			list, json_pack("{s:s,s:s}", "role", "user", "content", PLACEHOLDER));
}

static bool has_several_prompts(const json_t *prompt)
{
	return json_array_size(prompt) > 1 && !json_is_integer(json_array_get(prompt, 0));
}

static const char *find_path(json_t *request, struct error *error)
{
	if (is_of_responses_api(request)) {
		end_in_users_turn(request, "input");
		return responses_dialect.path;
	}
	if (member(request, "messages") || member(request, "system") || member(request, "tools")) {
		end_in_users_turn(request, "messages");
		return is_of_messages_api(request) ? messages_dialect.path : CHAT_PATH;
	}
	if (has_several_prompts(member(request, "prompt")))
		error_format(error,
		             "the request's 'prompt' is a list of several; warm each by itself");
	else if (member(request, "prompt"))
		return COMPLETIONS_PATH;
	else
		error_format(error,
		             "the request has no 'messages', 'prompt', 'input', 'instructions', "
		             "'system' or 'tools'; give the JSON body that a client sends");
	return NULL;
}

const char *warm_request_prepare(json_t *request, const char *model, struct error *error)
{
	/* They shape only the reply. With the last two, vLLM would leave its caches alone. */
	static const char *const of_reply[] = {
		"stream",     "stream_options",        "n",          "best_of",
		"min_tokens", "max_completion_tokens", "max_tokens", "service_tier",
		"echo",       "prompt_logprobs"};

	if (json_is_false(member(request, "cache_prompt"))) {
		error_format(error, "the request has \"cache_prompt\": false, so it uses no cache");
		return NULL;
	}
	const char *path = find_path(request, error);
	if (!path)
		return NULL;
	for (size_t i = 0; i < COUNT_OF(of_reply); i++)
		json_object_del(request, of_reply[i]);
	json_object_set_new(request, "model", json_string(model));
	json_object_set_new(request,
	                    path == responses_dialect.path ? "max_output_tokens" : "max_tokens",
	                    json_integer(1));
	return path;
}

struct digest warm_request_digest(json_t *request, const struct digest *key)
{
	json_t *fields = json_object(), *value;
	const char *name;

	json_object_foreach (request, name, value) {
		char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);

		json_object_set_new_nocheck(fields, name, json_string_nocheck(text));
		free(text);
	}
	char *text = json_dumps(fields, JSON_COMPACT | JSON_SORT_KEYS);
	const struct digest seed[] = {*key, digest_of(text, strlen(text))};

	free(text);
	json_decref(fields);
	return digest_of(seed, sizeof(seed));
}

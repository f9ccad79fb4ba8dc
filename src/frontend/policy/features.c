#include "frontend/policy/features.h"

#include <string.h>

/* Each with the values that ask for nothing, as a JSON array. Null always does. */
static const struct {
	const char *field, *feature, *neutral;
} newer_fields[] = {
	{"tools", "tools", "[[]]"},
	{"tool_choice", "tools", "[\"none\", \"auto\"]"},
	{"n", "several choices", "[1, 1.0]"},
	{"logprobs", "logprobs", "[false]"},
	{"top_logprobs", "logprobs", "[0]"},
	{"response_format", "structured output", "[{\"type\": \"text\"}]"},
	{"json_schema", "structured output", "[]"},
	{"grammar", "structured output", "[\"\"]"},
	{"reasoning_effort", "reasoning_effort", "[\"none\"]"},
	{"chat_template_kwargs", "chat_template_kwargs", "[{}]"},
	{"add_generation_prompt", "add_generation_prompt", "[true]"},
	{"continue_final_message", "continue_final_message", "[false]"},
};

const char *feature_of_path(const char *path)
{
	if (strcmp(path, "/v1/embeddings") == 0)
		return "embeddings";
	return strcmp(path, "/v1/rerank") == 0 ? "reranking" : NULL;
}

static bool is_neutral(const json_t *value, const char *neutral)
{
	if (!value || json_is_null(value))
		return true;
	json_t *choices = json_loads(neutral, 0, NULL);
	bool found = false;

	for (size_t i = 0; i < json_array_size(choices); i++)
		found |= json_equal(value, json_array_get(choices, i));
	json_decref(choices);
	return found;
}

static const char *text_in(const json_t *object, const char *field, const char *fallback)
{
	const char *text = json_string_value(json_object_get(object, field));

	return text ? text : fallback;
}

static const char *feature_of_message(const json_t *message)
{
	const json_t *parts = json_object_get(message, "content");

	if (json_array_size(json_object_get(message, "tool_calls")) > 0 ||
	    strcmp(text_in(message, "role", ""), "tool") == 0)
		return "tools";
	for (size_t i = 0; i < json_array_size(parts); i++)
		if (strcmp(text_in(json_array_get(parts, i), "type", "text"), "text") != 0)
			return "images and other media";
	return NULL;
}

const char *feature_of_body(const json_t *completion)
{
	const json_t *messages = json_object_get(completion, "messages");
	const json_t *second_prompt = json_array_get(json_object_get(completion, "prompt"), 1);
	const char *feature =
		second_prompt && !json_is_number(second_prompt) ? "several prompts" : NULL;

	for (size_t i = 0; i < COUNT_OF(newer_fields) && !feature; i++)
		if (!is_neutral(json_object_get(completion, newer_fields[i].field),
		                newer_fields[i].neutral))
			feature = newer_fields[i].feature;
	for (size_t i = 0; i < json_array_size(messages) && !feature; i++)
		feature = feature_of_message(json_array_get(messages, i));
	return feature;
}

bool node_has_feature(const struct node *node, const Kvy__ModelSpec *spec, const char *feature)
{
	if (feature && strcmp(feature, FEATURE_WARM) == 0)
		return node->heartbeat->warm != NULL;
	return !feature || spec->server || node->heartbeat->resources->runs_llama_server;
}

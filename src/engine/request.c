#include "engine/request.h"
#include "engine/fields.h"
#include "engine/grammar.h"
#include "engine/sampling.h"
#include "engine/schema.h"

#include <sys/param.h>

#define COMPLETION_DEFAULT_TOKENS 16

/* Fields that the engine cannot honour, each with the values that ask for nothing. */
static const struct {
	const char *name;
	const char *neutral; /* a JSON array; null is always neutral */
	bool in_chat;        /* a chat can have it */
} unsupported[] = {
	{"tools", "[[]]", true},
	{"tool_choice", "[\"none\", \"auto\"]", true},
	{"top_logprobs", "[0]", true},
	{"reasoning_effort", "[\"none\"]", true},
	{"chat_template_kwargs", "[{}]", true},
	{"add_generation_prompt", "[true]", true},
	{"continue_final_message", "[false]", true},
	{"functions", "[[]]", false},
	{"function_call", "[\"none\", \"auto\"]", false},
	{"best_of", "[1, 1.0]", false},
	{"echo", "[false]", false},
	{"suffix", "[\"\"]", false},
	{"modalities", "[[\"text\"]]", false},
	{"audio", "[]", false},
	{"verbosity", "[\"medium\"]", false},
	{"web_search_options", "[]", false},
	/* Extensions of llama-server and vLLM. */
	{"structured_outputs", "[]", false},
	{"guided_json", "[]", false},
	{"guided_regex", "[]", false},
	{"guided_choice", "[]", false},
	{"guided_grammar", "[]", false},
	{"chat_template", "[]", false},
	{"prompt_logprobs", "[]", false},
	{"min_tokens", "[0]", false},
	{"stop_token_ids", "[[]]", false},
	{"use_beam_search", "[false]", false},
	{"lora", "[[]]", false},
};

/* What llama-server reads to render and parse a chat. JSON_TRUE stands for a boolean. */
static const struct {
	const char *name;
	json_type type;
	const char *kind;
} chat_fields[] = {
	{"tools", JSON_ARRAY, "a list"},
	{"parallel_tool_calls", JSON_TRUE, "true or false"},
	{"chat_template_kwargs", JSON_OBJECT, "an object"},
	{"reasoning_effort", JSON_STRING, "a string"},
	{"reasoning_format", JSON_STRING, "a string"},
	{"thinking_budget_tokens", JSON_INTEGER, "a whole number"},
	{"reasoning_budget_tokens", JSON_INTEGER, "a whole number"},
	{"add_generation_prompt", JSON_TRUE, "true or false"},
	{"continue_final_message", JSON_TRUE, "true or false"},
};

static bool check_supported(const struct request *request, const json_t *body,
                            struct refusal *refusal)
{
	for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
		const char *name = unsupported[i].name;
		const json_t *value = field(body, name);

		if (value && !(request->chat && unsupported[i].in_chat) &&
		    !is_among(value, unsupported[i].neutral))
			return refuse(refusal, UNSUPPORTED, name,
			              "the built-in engine cannot honour '%s'%s; leave it out",
			              name, unsupported[i].in_chat ? " in a completion" : "");
	}
	return true;
}

/* -1 is llama-server's word for no limit. */
static bool read_limit(const json_t *body, const char *name, int64_t *limit,
                       struct refusal *refusal)
{
	if (json_integer_value(field(body, name)) != -1)
		return read_integer(body, name, 1, INT64_MAX, limit, refusal);
	*limit = INT64_MAX;
	return true;
}

static bool read_delivery(struct request *request, const json_t *body, struct refusal *refusal)
{
	const json_t *options = field(body, "stream_options");

	request->cache_prompt = true;
	request->max_tokens = request->chat ? INT64_MAX : COMPLETION_DEFAULT_TOKENS;
	request->n = 1;
	request->seed = -1;
	if (options && !json_is_object(options))
		return refuse(refusal, INVALID, "stream_options",
		              "'stream_options' must be an object");
	return read_switch(body, "stream", &request->stream, refusal) &&
	       read_switch(options, "include_usage", &request->include_usage, refusal) &&
	       read_switch(body, "cache_prompt", &request->cache_prompt, refusal) &&
	       read_switch(body, "count_only", &request->counts_only, refusal) &&
	       read_limit(body, "max_tokens", &request->max_tokens, refusal) &&
	       read_limit(body, "max_completion_tokens", &request->max_tokens, refusal) &&
	       read_integer(body, "n", 1, REQUEST_MAX_CHOICES, &request->n, refusal) &&
	       read_integer(body, "seed", INT64_MIN, INT64_MAX, &request->seed, refusal);
}

static bool read_logprobs(struct request *request, const json_t *body, struct refusal *refusal)
{
	bool wanted = false;
	int64_t count = 0;

	request->logprobs = -1;
	if (!request->chat)
		return json_is_false(field(body, "logprobs")) ||
		       read_integer(body, "logprobs", 0, REQUEST_MAX_LOGPROBS, &request->logprobs,
		                    refusal);
	if (!read_switch(body, "logprobs", &wanted, refusal) ||
	    !read_integer(body, "top_logprobs", 0, REQUEST_MAX_LOGPROBS, &count, refusal))
		return false;
	if (wanted)
		request->logprobs = count;
	return wanted || count == 0 ||
	       refuse(refusal, INVALID, "top_logprobs", "'top_logprobs' needs 'logprobs': true");
}

/* Also where the server makes a grammar of it, which takes the marks for part of the text. */
static bool check_depth(const json_t *value, const char *name, const struct model *model,
                        json_t **escaped, struct refusal *refusal)
{
	*escaped = escape_json(&model->escapes, value);
	return *escaped || refuse(refusal, INVALID, name, "'%s' nests deeper than %d levels", name,
	                          ESCAPE_MAX_DEPTH);
}

static bool read_schema(const json_t *body, json_t **schema, struct refusal *refusal)
{
	json_t *format = field(body, "response_format");
	const json_t *type = field(format, "type");

	*schema = json_incref(field(body, "json_schema"));
	if (*schema)
		return json_is_object(*schema) ||
		       refuse(refusal, INVALID, "json_schema", "'json_schema' must be an object");
	if (!format || is_text(type, "text"))
		return true;
	if (is_text(type, "json_object"))
		*schema = field(format, "schema") ? json_incref(field(format, "schema"))
		                                  : json_pack("{s:s}", "type", "object");
	else if (is_text(type, "json_schema"))
		*schema = json_incref(field(field(format, "json_schema"), "schema"));
	return json_is_object(*schema) ||
	       refuse(refusal, INVALID, "response_format",
	              "'response_format' must have the type text or json_object, or json_schema "
	              "with an object in json_schema.schema");
}

static bool read_grammar(json_t *to, json_t *grammar, struct refusal *refusal)
{
	struct grammar_report report;
	struct error error;

	if (!grammar || is_text(grammar, ""))
		return true;
	if (!json_is_string(grammar))
		return refuse(refusal, INVALID, "grammar", "'grammar' must be a string");
	if (!grammar_check(span_of(grammar), &report, &error))
		return refuse(refusal, INVALID, "grammar", "'grammar' %s (at byte %zu)",
		              error.message, report.offset);
	return json_object_set(to, "grammar", grammar) == 0;
}

static bool read_constraint(struct request *request, const json_t *body, const struct model *model,
                            struct refusal *refusal)
{
	const char *name = field(body, "json_schema") ? "json_schema" : "response_format";
	json_t *to = request->chat ? request->chat_fields : request->settings;
	json_t *schema, *escaped = NULL;
	bool valid = read_schema(body, &schema, refusal) &&
	             (!schema || (check_depth(schema, name, model, &escaped, refusal) &&
	                          schema_check(escaped, name, refusal))) &&
	             read_grammar(to, field(body, "grammar"), refusal);

	json_decref(schema);
	if (escaped)
		json_object_set_new(to, "json_schema", escaped);
	request->is_plain = !escaped && !field(to, "grammar");
	return valid;
}

/* A grammar that is complete allows only the end. Servers fail or abort if that is banned. */
static void allow_end(struct request *request)
{
	json_object_set_new(request->settings, "ignore_eos", json_false());
}

/* The server knows only the three words, so a named function is required and offered alone. */
static bool read_tool_choice(json_t *fields, json_t *choice, struct refusal *refusal)
{
	const json_t *tools = field(fields, "tools");
	const json_t *name = field(field(choice, "function"), "name");

	if (!choice || is_among(choice, "[\"none\", \"auto\"]") ||
	    (tools && is_text(choice, "required")))
		return !choice || json_object_set(fields, "tool_choice", choice) == 0;
	for (size_t i = 0; name && i < json_array_size(tools); i++) {
		json_t *tool = json_array_get(tools, i);

		if (json_equal(name, field(field(tool, "function"), "name")))
			return json_object_update_new(fields,
			                              json_pack("{s:[O],s:s}", "tools", tool,
			                                        "tool_choice", "required")) == 0;
	}
	return refuse(
		refusal, INVALID, "tool_choice",
		"'tool_choice' must be none or auto or, with 'tools', required or one of them");
}

/* Older servers take the effort only as a variable of the template. */
static void pass_effort(json_t *fields)
{
	json_t *effort = field(fields, "reasoning_effort");

	if (!effort)
		return;
	json_t *variables = is_text(effort, "none")
	                            ? json_pack("{s:b}", "enable_thinking", false)
	                            : json_pack("{s:O}", "reasoning_effort", effort);
	json_object_update(variables, field(fields, "chat_template_kwargs"));
	json_object_set_new(fields, "chat_template_kwargs", variables);
}

static bool read_chat(struct request *request, const json_t *body, const struct model *model,
                      struct refusal *refusal)
{
	json_t *fields = request->chat_fields;

	for (size_t i = 0; i < COUNT_OF(chat_fields); i++) {
		const char *name = chat_fields[i].name;
		json_t *value = field(body, name), *escaped;

		if (!value || is_among(value, "[[]]"))
			continue;
		if ((json_is_boolean(value) ? JSON_TRUE : json_typeof(value)) !=
		    chat_fields[i].type)
			return refuse(refusal, INVALID, name, "'%s' must be %s", name,
			              chat_fields[i].kind);
		if (!check_depth(value, name, model, &escaped, refusal))
			return false;
		json_object_set_new(fields, name, escaped);
	}
	if (json_is_true(field(fields, "continue_final_message")))
		json_object_set_new(fields, "add_generation_prompt", json_false());
	pass_effort(fields);
	if (!read_tool_choice(fields, field(body, "tool_choice"), refusal) ||
	    !schema_check_tools(field(fields, "tools"), refusal) ||
	    !messages_read(&request->messages, field(body, "messages"), model, refusal))
		return false;
	json_object_set(fields, "messages", request->messages.list);
	if (field(fields, "tools"))
		allow_end(request);
	request->is_plain &= !request->messages.media_count && !field(fields, "tools");
	request->splits_reasoning =
		model->marks_reasoning && !is_text(field(fields, "reasoning_format"), "none");
	return true;
}

static bool check_ids(const json_t *ids, const char *name, size_t vocabulary_size,
                      struct refusal *refusal)
{
	for (size_t i = 0; i < json_array_size(ids); i++) {
		const json_t *item = json_array_get(ids, i);
		json_int_t id = json_integer_value(item);

		if (!json_is_integer(item) || id < 0 || (size_t)id >= vocabulary_size)
			return refuse(refusal, INVALID, name,
			              "'%s[%zu]' is not a token id from 0 to %zu", name, i,
			              vocabulary_size - 1);
	}
	return json_array_size(ids) > 0 ||
	       refuse(refusal, INVALID, name, "'%s' must be a string or a list of token ids", name);
}

json_t *request_read_prompts(const json_t *body, const char *name, size_t most,
                             const struct model *model, struct refusal *refusal)
{
	json_t *given = field(body, name);
	const json_t *first = json_array_get(given, 0);
	bool several = json_is_string(first) || json_is_array(first);
	size_t count = several ? json_array_size(given) : 1;
	json_t *prompts = json_array();
	bool valid = count <= most ||
	             refuse(refusal, INVALID, name, "'%s' has %zu items, and the limit is %zu",
	                    name, count, most);

	for (size_t i = 0; valid && i < count; i++) {
		json_t *prompt = several ? json_array_get(given, i) : given;

		if (json_is_string(prompt))
			json_array_append_new(prompts,
			                      escape_text(&model->escapes, span_of(prompt), false));
		else if ((valid = check_ids(prompt, name, model->gguf->token_count, refusal)))
			json_array_append(prompts, prompt);
	}
	if (valid)
		return prompts;
	json_decref(prompts);
	return NULL;
}

/* Of two names for one setting, the request's wins over the model's other one. */
static void apply_defaults(json_t *body, json_t *defaults)
{
	static const char *const twins[][2] = {{"repeat_penalty", "repetition_penalty"},
	                                       {"max_tokens", "max_completion_tokens"}};
	const char *name;
	json_t *value;

	for (size_t i = 0; i < COUNT_OF(twins); i++)
		if (field(defaults, twins[i][1]) && field(body, twins[i][0]) &&
		    !field(body, twins[i][1]))
			json_object_set(body, twins[i][1], field(body, twins[i][0]));
	json_object_foreach (defaults, name, value)
		if (!field(body, name))
			json_object_set(body, name, value);
}

bool request_parse(struct request *request, json_t *body, const struct model *model,
                   struct refusal *refusal)
{
	apply_defaults(body, model->options->request_defaults);
	request->settings = json_object();
	request->chat_fields = json_object();
	if (!check_supported(request, body, refusal) || !read_delivery(request, body, refusal) ||
	    !read_logprobs(request, body, refusal) ||
	    !sampling_read(request->settings, body, model, refusal) ||
	    !read_constraint(request, body, model, refusal))
		return false;
	if (!request->is_plain)
		allow_end(request);
	if (request->logprobs >= 0)
		json_object_set_new(request->settings, "n_probs",
		                    json_integer(MAX(request->logprobs, 1)));
	if (request->chat)
		return read_chat(request, body, model, refusal);
	request->prompts = request_read_prompts(body, "prompt", REQUEST_MAX_CHOICES / request->n,
	                                        model, refusal);
	return request->prompts != NULL;
}

void request_finish(struct request *request)
{
	json_decref(request->settings);
	json_decref(request->chat_fields);
	json_decref(request->messages.list);
	json_decref(request->prompts);
}

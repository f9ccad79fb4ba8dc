#include "engine/request.h"

#include <inttypes.h>
#include <string.h>

#define INVALID "invalid_value"
#define UNSUPPORTED "unsupported_parameter"
#define COMPLETION_DEFAULT_TOKENS 16

/* Fields that the engine cannot honour, each with the values that ask for nothing. */
static const struct {
	const char *name;
	const char *neutral; /* a JSON array; null is always neutral */
} unsupported[] = {
	{"tools", "[[]]"},
	{"tool_choice", "[\"none\", \"auto\"]"},
	{"functions", "[[]]"},
	{"function_call", "[\"none\", \"auto\"]"},
	{"n", "[1, 1.0]"},
	{"best_of", "[1, 1.0]"},
	{"logprobs", "[false]"},
	{"top_logprobs", "[0]"},
	{"echo", "[false]"},
	{"suffix", "[\"\"]"},
	{"response_format", "[{\"type\": \"text\"}]"},
	{"modalities", "[[\"text\"]]"},
	{"audio", "[]"},
	{"reasoning_effort", "[\"none\"]"},
	{"verbosity", "[\"medium\"]"},
	{"web_search_options", "[]"},
	/* Extensions of llama-server and vLLM. */
	{"grammar", "[\"\"]"},
	{"json_schema", "[]"},
	{"structured_outputs", "[]"},
	{"guided_json", "[]"},
	{"guided_regex", "[]"},
	{"guided_choice", "[]"},
	{"guided_grammar", "[]"},
	{"chat_template", "[]"},
	{"chat_template_kwargs", "[{}]"},
	{"add_generation_prompt", "[true]"},
	{"continue_final_message", "[false]"},
	{"prompt_logprobs", "[]"},
	{"min_tokens", "[0]"},
	{"stop_token_ids", "[[]]"},
	{"use_beam_search", "[false]"},
	{"lora", "[[]]"},
};

void refusal_format(struct refusal *refusal, const char *code, const char *param,
                    const char *format, ...)
{
	va_list arguments;

	refusal->code = code;
	snprintf(refusal->param, sizeof(refusal->param), "%s", param);
	va_start(arguments, format);
	vsnprintf(refusal->error.message, sizeof(refusal->error.message), format, arguments);
	va_end(arguments);
}

/* A null is the same as no field. */
static json_t *field(const json_t *object, const char *name)
{
	json_t *value = json_object_get(object, name);

	return json_is_null(value) ? NULL : value;
}

static bool is_text(const json_t *value, const char *text)
{
	return json_is_string(value) && json_string_length(value) == strlen(text) &&
	       strcmp(json_string_value(value), text) == 0;
}

static bool is_among(const json_t *value, const char *array)
{
	json_t *choices = json_loads(array, 0, NULL);
	bool found = false;

	for (size_t i = 0; i < json_array_size(choices); i++)
		found |= json_equal(value, json_array_get(choices, i));
	json_decref(choices);
	return found;
}

static bool check_supported(const json_t *body, struct refusal *refusal)
{
	for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
		const char *name = unsupported[i].name;
		const json_t *value = field(body, name);

		if (value && !is_among(value, unsupported[i].neutral))
			return refuse(refusal, UNSUPPORTED, name,
			              "the built-in engine cannot honour '%s'; leave it out", name);
	}
	return true;
}

/* Each of these three leaves *out alone when the field is absent. */
static bool read_switch(const json_t *object, const char *name, bool *out, struct refusal *refusal)
{
	const json_t *value = field(object, name);

	if (value && !json_is_boolean(value))
		return refuse(refusal, INVALID, name, "'%s' must be true or false", name);
	if (value)
		*out = json_is_true(value);
	return true;
}

static bool read_number(const json_t *object, const char *name, double min, double max, double *out,
                        struct refusal *refusal)
{
	const json_t *value = field(object, name);
	double number = json_number_value(value);

	if (value && (!json_is_number(value) || number < min || number > max))
		return refuse(refusal, INVALID, name, "'%s' must be a number from %g to %g", name,
		              min, max);
	if (value)
		*out = number;
	return true;
}

static bool read_integer(const json_t *object, const char *name, int64_t min, int64_t *out,
                         struct refusal *refusal)
{
	const json_t *value = field(object, name);
	double real = json_real_value(value);
	bool whole =
		json_is_real(value) && real > -1e15 && real < 1e15 && real == (double)(int64_t)real;

	if (!value)
		return true;
	if (!whole && !json_is_integer(value))
		return refuse(refusal, INVALID, name, "'%s' must be a whole number", name);
	*out = whole ? (int64_t)real : json_integer_value(value);
	return *out >= min ||
	       refuse(refusal, INVALID, name, "'%s' must be at least %" PRId64, name, min);
}

static bool read_biases(struct sampling *sampling, json_t *biases, int32_t vocabulary_size,
                        struct refusal *refusal)
{
	const char *key;
	json_t *value;

	if (!biases)
		return true;
	if (!json_is_object(biases) || json_object_size(biases) > REQUEST_MAX_BIASES)
		return refuse(refusal, INVALID, "logit_bias",
		              "'logit_bias' must be an object of at most %d entries",
		              REQUEST_MAX_BIASES);
	sampling->biases = xcalloc(json_object_size(biases) + 1, sizeof(*sampling->biases));
	json_object_foreach (biases, key, value) {
		char *end;
		long token = strtol(key, &end, 10);
		double amount = json_number_value(value);

		if (end == key || *end || token < 0 || token >= vocabulary_size ||
		    !json_is_number(value) || amount < -100 || amount > 100)
			return refuse(refusal, INVALID, "logit_bias",
			              "'logit_bias' must map token ids below %d to numbers from "
			              "-100 to 100",
			              vocabulary_size);
		sampling->biases[sampling->bias_count++] =
			(struct bias){(int32_t)token, (float)amount};
	}
	return true;
}

static bool read_sampling(struct sampling *out, const json_t *body, struct refusal *refusal)
{
	*out = (struct sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1, .seed = -1};
	return read_number(body, "temperature", 0, 2, &out->temperature, refusal) &&
	       read_number(body, "top_p", 0, 1, &out->top_p, refusal) &&
	       read_number(body, "min_p", 0, 1, &out->min_p, refusal) &&
	       read_number(body, "frequency_penalty", -2, 2, &out->frequency_penalty, refusal) &&
	       read_number(body, "presence_penalty", -2, 2, &out->presence_penalty, refusal) &&
	       read_number(body, "repeat_penalty", 0.1, 10, &out->repetition_penalty, refusal) &&
	       read_number(body, "repetition_penalty", 0.1, 10, &out->repetition_penalty,
	                   refusal) &&
	       read_integer(body, "top_k", -1, &out->top_k, refusal) &&
	       read_integer(body, "seed", INT64_MIN, &out->seed, refusal) &&
	       read_switch(body, "ignore_eos", &out->ignore_eos, refusal);
}

static bool read_stops(struct request *request, json_t *stop, struct refusal *refusal)
{
	if (!stop)
		return true;
	json_t *stops = json_is_array(stop) ? json_incref(stop) : json_pack("[O]", stop);
	request->stop_json = stops;
	for (size_t i = 0; i < json_array_size(stops); i++) {
		const json_t *item = json_array_get(stops, i);
		struct span text = {json_string_value(item), json_string_length(item)};

		if (i == REQUEST_MAX_STOPS || !text.bytes || text.size > REQUEST_MAX_STOP_BYTES)
			return refuse(refusal, INVALID, "stop",
			              "'stop' must be a string or up to %d strings, of at most %d "
			              "bytes each",
			              REQUEST_MAX_STOPS, REQUEST_MAX_STOP_BYTES);
		if (text.size > 0)
			request->stops[request->stop_count++] = text;
	}
	return true;
}

static bool read_delivery(struct request *request, const json_t *body, struct refusal *refusal)
{
	const json_t *options = field(body, "stream_options");

	request->cache_prompt = true;
	request->max_tokens = request->chat ? INT64_MAX : COMPLETION_DEFAULT_TOKENS;
	if (options && !json_is_object(options))
		return refuse(refusal, INVALID, "stream_options",
		              "'stream_options' must be an object");
	return read_switch(body, "stream", &request->stream, refusal) &&
	       read_switch(options, "include_usage", &request->include_usage, refusal) &&
	       read_switch(body, "cache_prompt", &request->cache_prompt, refusal) &&
	       read_integer(body, "max_tokens", 1, &request->max_tokens, refusal) &&
	       read_integer(body, "max_completion_tokens", 1, &request->max_tokens, refusal);
}

static void append_text(struct message *message, const json_t *string)
{
	size_t size = json_string_length(string);

	message->text = xreallocarray(message->text, message->size + size + 1, 1);
	memcpy(message->text + message->size, json_string_value(string), size);
	message->size += size;
}

static bool read_content(struct message *message, const json_t *content, const char *param,
                         struct refusal *refusal)
{
	if (json_is_string(content)) {
		append_text(message, content);
		return true;
	}
	if (!json_is_array(content))
		return refuse(refusal, INVALID, param,
		              "'%s' must be a string or a list of text parts", param);
	for (size_t i = 0; i < json_array_size(content); i++) {
		const json_t *part = json_array_get(content, i);
		const json_t *type = field(part, "type");

		if (json_is_string(type) && !is_text(type, "text"))
			return refuse(
				refusal, UNSUPPORTED, param,
				"the built-in engine takes only text, not the '%.40s' in '%s'",
				json_string_value(type), param);
		if (!json_is_string(field(part, "text")))
			return refuse(refusal, INVALID, param,
			              "each part of '%s' needs a string 'text'", param);
		append_text(message, field(part, "text"));
	}
	return true;
}

static bool read_message(struct message *message, const json_t *json, size_t index,
                         struct refusal *refusal)
{
	static const char *const roles[] = {"system", "user", "assistant"};
	static const char *const extras[] = {"tool_calls", "function_call", "audio"};
	const json_t *role = field(json, "role");
	char param[sizeof(refusal->param)];

	for (size_t i = 0; i < COUNT_OF(extras); i++) {
		const json_t *extra = field(json, extras[i]);

		snprintf(param, sizeof(param), "messages[%zu].%s", index, extras[i]);
		if (extra && !is_among(extra, "[[]]"))
			return refuse(refusal, UNSUPPORTED, param,
			              "the built-in engine cannot honour '%s'", param);
	}
	message->role = is_text(role, "developer") ? "system" : NULL;
	for (size_t i = 0; i < COUNT_OF(roles); i++)
		if (is_text(role, roles[i]))
			message->role = roles[i];
	snprintf(param, sizeof(param), "messages[%zu].role", index);
	if (!message->role)
		return refuse(refusal, INVALID, param,
		              "'%s' must be system, developer, user or assistant", param);
	snprintf(param, sizeof(param), "messages[%zu].content", index);
	return read_content(message, field(json, "content"), param, refusal);
}

static bool read_messages(struct request *request, const json_t *messages, struct refusal *refusal)
{
	size_t count = json_array_size(messages);

	if (count == 0 || count > REQUEST_MAX_MESSAGES)
		return refuse(refusal, INVALID, "messages",
		              "'messages' must be a list of 1 to %d messages",
		              REQUEST_MAX_MESSAGES);
	request->messages = xcalloc(count, sizeof(*request->messages));
	request->message_count = count;
	for (size_t i = 0; i < count; i++)
		if (!read_message(&request->messages[i], json_array_get(messages, i), i, refusal))
			return false;
	return true;
}

static bool read_prompt(struct request *request, const json_t *prompt, int32_t vocabulary_size,
                        struct refusal *refusal)
{
	const json_t *first = json_array_get(prompt, 0);

	if (json_is_string(first) || json_is_array(first)) {
		if (json_array_size(prompt) > 1)
			return refuse(refusal, UNSUPPORTED, "prompt",
			              "'prompt' holds several prompts; send one a request");
		prompt = first;
	}
	if (json_is_string(prompt)) {
		request->messages = xcalloc(1, sizeof(*request->messages));
		request->message_count = 1;
		append_text(request->messages, prompt);
		return true;
	}
	if (json_array_size(prompt) == 0)
		return refuse(refusal, INVALID, "prompt",
		              "'prompt' must be a string or a list of token ids");
	request->id_count = json_array_size(prompt);
	request->ids = xcalloc(request->id_count, sizeof(*request->ids));
	for (size_t i = 0; i < request->id_count; i++) {
		const json_t *item = json_array_get(prompt, i);
		json_int_t id = json_integer_value(item);

		if (!json_is_integer(item) || id < 0 || id >= vocabulary_size)
			return refuse(refusal, INVALID, "prompt",
			              "'prompt[%zu]' is not a token id from 0 to %d", i,
			              vocabulary_size - 1);
		request->ids[i] = (int32_t)id;
	}
	return true;
}

bool request_parse(struct request *request, json_t *body, int32_t vocabulary_size,
                   struct refusal *refusal)
{
	if (!check_supported(body, refusal) || !read_delivery(request, body, refusal) ||
	    !read_sampling(&request->sampling, body, refusal) ||
	    !read_biases(&request->sampling, field(body, "logit_bias"), vocabulary_size, refusal) ||
	    !read_stops(request, field(body, "stop"), refusal))
		return false;
	if (request->chat)
		return read_messages(request, field(body, "messages"), refusal);
	return read_prompt(request, field(body, "prompt"), vocabulary_size, refusal);
}

void request_drop_prompt(struct request *request)
{
	for (size_t i = 0; i < request->message_count; i++)
		free(request->messages[i].text);
	free(request->messages);
	free(request->ids);
	request->messages = NULL;
	request->ids = NULL;
	request->message_count = request->id_count = 0;
}

void request_finish(struct request *request)
{
	request_drop_prompt(request);
	free(request->sampling.biases);
	json_decref(request->stop_json);
}

/*
 * It follows the reply's JSON without holding it. `usage` may come before megabytes of vectors, and
 * one that a model writes, in its text or in a tool's input, must not count.
 */
#include "http/token_meter.h"
#include "base/memory.h"

#include <ctype.h>
#include <jansson.h>
#include <string.h>
#include <sys/param.h>

#define BYTES_A_TOKEN 4 /* of text, in estimates */

static bool read_count(const json_t *object, const char *name, uint64_t *count)
{
	const json_t *value = json_object_get(object, name);

	if (!json_is_number(value) || json_number_value(value) < 0)
		return false;
	*count = (uint64_t)MIN(json_number_value(value), UINT32_MAX);
	return true;
}

/* Messages leaves the tokens of its cache out of input_tokens, and Responses does not. */
static bool read_input(struct token_meter *meter, const json_t *object)
{
	struct token_usage *usage = &meter->usage;
	uint64_t input = 0;

	if (!read_count(object, "input_tokens", &input))
		return false;
	read_count(object, "cache_creation_input_tokens", &meter->cache_written);
	read_count(object, "cache_read_input_tokens", &meter->cache_read);
	usage->prompt = input + meter->cache_written + meter->cache_read;
	usage->cached = meter->cache_read;
	read_count(json_object_get(object, "input_tokens_details"), "cached_tokens",
	           &usage->cached);
	return true;
}

static void read_usage(struct token_meter *meter)
{
	json_t *object = json_loadb(meter->object, meter->object_size, 0, NULL);
	struct token_usage *usage = &meter->usage;
	bool has_output = read_count(object, "completion_tokens", &usage->completion) ||
	                  read_count(object, "output_tokens", &usage->completion);
	bool has_prompt = read_count(object, "prompt_tokens", &usage->prompt) ||
	                  read_input(meter, object) ||
	                  (!has_output && read_count(object, "total_tokens", &usage->prompt));

	read_count(object, "cached_tokens", &usage->cached);
	read_count(json_object_get(object, "prompt_tokens_details"), "cached_tokens",
	           &usage->cached);
	usage->cached = MIN(usage->cached, usage->prompt);
	/* Embeddings have no output, and do not say so. */
	meter->event_tells_output |= has_output || (has_prompt && !meter->is_events &&
	                                            !json_object_get(object, "completion_tokens"));
	json_decref(object);
}

static bool is_key(const struct token_meter *meter, const char *name)
{
	return meter->after_colon && strcmp(meter->key, name) == 0;
}

static void end_string(struct token_meter *meter)
{
	static const char *const outputs[] = {
		"content",  "text",      "delta",        "arguments",
		"thinking", "reasoning", "partial_json", "reasoning_content"};

	meter->in_string = false;
	meter->string[MIN(meter->string_size, sizeof(meter->string) - 1)] = '\0';
	for (size_t i = 0; meter->string_size > 0 && i < COUNT_OF(outputs); i++)
		if (is_key(meter, outputs[i]))
			meter->event_tokens += MAX(meter->string_size / BYTES_A_TOKEN, 1);
	meter->after_colon = false;
}

static void take_string_byte(struct token_meter *meter, char byte)
{
	if (byte == '"' && !meter->is_escaped) {
		end_string(meter);
		return;
	}
	meter->is_escaped = byte == '\\' && !meter->is_escaped;
	if (meter->string_size < sizeof(meter->string))
		meter->string[meter->string_size] = byte;
	meter->string_size++;
}

/* The events of Responses and Messages have their usage one level down. */
static void open_value(struct token_meter *meter, char bracket)
{
	bool is_outermost = meter->depth == 1 || (meter->depth == 2 && meter->in_envelope);

	if (meter->depth == 1)
		meter->in_envelope = is_key(meter, "response") || is_key(meter, "message");
	meter->depth++;
	meter->event_has_json |= bracket == '{';
	if (is_outermost && is_key(meter, "usage")) {
		meter->object_depth = meter->depth;
		meter->object[0] = '{';
		meter->object_size = 1;
	}
}

static void close_value(struct token_meter *meter)
{
	if (meter->object_depth && meter->object_depth == meter->depth) {
		meter->object_depth = 0;
		read_usage(meter);
	}
	meter->depth -= meter->depth > 0;
}

static void take_json_byte(struct token_meter *meter, char byte)
{
	if (byte == '"') {
		meter->in_string = true;
		meter->string_size = 0;
		return;
	}
	if (byte == ':')
		memcpy(meter->key, meter->string, sizeof(meter->key));
	else if (byte == '{' || byte == '[')
		open_value(meter, byte);
	else if (byte == '}' || byte == ']')
		close_value(meter);
	meter->after_colon = byte == ':';
}

static void end_event(struct token_meter *meter)
{
	if (meter->event_tells_output) {
		meter->events = meter->text_tokens = 0;
		meter->has_told_output = true;
	} else {
		/* Before the first count, events of an unknown shape stand for a token each. */
		meter->events += meter->event_has_json && !meter->has_told_output;
		meter->text_tokens += meter->event_tokens;
	}
	meter->event_tokens = meter->depth = meter->object_depth = 0;
	meter->event_has_json = meter->event_tells_output = false;
}

static void take_newline(struct token_meter *meter)
{
	if (meter->is_events && !meter->line_has_text)
		end_event(meter);
	meter->line_has_text = meter->in_string = meter->is_escaped = false;
	meter->is_not_json &= !meter->is_events;
}

static void take_byte(struct token_meter *meter, char byte)
{
	/* Of a stream's lines only `data:` matters, and any other reply must be an object. */
	if (meter->is_events ? !meter->line_has_text : !meter->event_has_json)
		meter->is_not_json |= byte != (meter->is_events ? 'd' : '{');
	meter->line_has_text = true;
	if (meter->is_not_json)
		return;
	if (meter->object_depth && meter->object_size < sizeof(meter->object))
		meter->object[meter->object_size++] = byte;
	if (meter->in_string)
		take_string_byte(meter, byte);
	else
		take_json_byte(meter, byte);
}

void token_meter_add(struct token_meter *meter, const char *data, size_t size)
{
	for (size_t i = 0; i < size && (meter->is_events || !meter->is_not_json); i++) {
		if (data[i] == '\n')
			take_newline(meter);
		else if (meter->in_string || !isspace((unsigned char)data[i]))
			take_byte(meter, data[i]);
	}
}

static uint64_t estimate_untold(const struct token_meter *meter)
{
	uint64_t text_tokens = meter->text_tokens + meter->event_tokens;

	if (meter->event_tells_output)
		return 0;
	return text_tokens ? text_tokens : meter->events;
}

struct token_usage token_meter_read(const struct token_meter *meter)
{
	struct token_usage usage = meter->usage;

	usage.cached = MIN(usage.cached, usage.prompt);
	usage.completion += estimate_untold(meter);
	return usage;
}

bool token_meter_is_exact(const struct token_meter *meter)
{
	return (meter->has_told_output || meter->event_tells_output) && !estimate_untold(meter);
}

#include "cli/yaml_writer.h"
#include "base/memory.h"
#include "base/units.h"

#include <ctype.h>
#include <string.h>
#include <yaml.h>

/* Whether another tool that reads the file could take the text for a number, a switch or null. */
static bool may_be_misread(const char *text)
{
	static const char *const words[] = {"y",   "n",    "yes",   "no",  "on",
	                                    "off", "true", "false", "null"};
	kvy_duration duration;
	uint64_t bytes;

	for (size_t i = 0; i < COUNT_OF(words); i++)
		if (strcasecmp(text, words[i]) == 0)
			return true;
	if (isdigit((unsigned char)*text))
		return !isalpha((unsigned char)text[strlen(text) - 1]) ||
		       !(parse_size(text, &bytes) || parse_duration(text, &duration));
	return !isalpha((unsigned char)*text) && *text != '/';
}

/* libyaml falls back to double quotes for a text that the style cannot hold. */
static int emit_scalar(yaml_emitter_t *emitter, const char *text, bool is_string)
{
	yaml_scalar_style_t style = YAML_PLAIN_SCALAR_STYLE;
	yaml_event_t event;

	if (strchr(text, '\n'))
		style = YAML_LITERAL_SCALAR_STYLE;
	else if (is_string && may_be_misread(text))
		style = YAML_SINGLE_QUOTED_SCALAR_STYLE;
	return yaml_scalar_event_initialize(&event, NULL, NULL, (yaml_char_t *)text, -1, 1, 1,
	                                    style) &&
	       yaml_emitter_emit(emitter, &event);
}

static bool emit(yaml_emitter_t *emitter, json_t *json);

static bool emit_list(yaml_emitter_t *emitter, json_t *list)
{
	yaml_event_t event;
	bool written = yaml_sequence_start_event_initialize(&event, NULL, NULL, 1,
	                                                    YAML_BLOCK_SEQUENCE_STYLE) &&
	               yaml_emitter_emit(emitter, &event);

	for (size_t i = 0; i < json_array_size(list) && written; i++)
		written = emit(emitter, json_array_get(list, i));
	return written && yaml_sequence_end_event_initialize(&event) &&
	       yaml_emitter_emit(emitter, &event);
}

static bool emit_mapping(yaml_emitter_t *emitter, json_t *object)
{
	yaml_event_t event;
	const char *key;
	json_t *value;
	bool written = yaml_mapping_start_event_initialize(&event, NULL, NULL, 1,
	                                                   YAML_BLOCK_MAPPING_STYLE) &&
	               yaml_emitter_emit(emitter, &event);

	json_object_foreach (object, key, value)
		written = written && emit_scalar(emitter, key, true) && emit(emitter, value);
	return written && yaml_mapping_end_event_initialize(&event) &&
	       yaml_emitter_emit(emitter, &event);
}

static bool emit(yaml_emitter_t *emitter, json_t *json)
{
	if (json_is_array(json))
		return emit_list(emitter, json);
	if (json_is_object(json))
		return emit_mapping(emitter, json);
	if (json_is_string(json))
		return emit_scalar(emitter, json_string_value(json), true);
	char *text = json_dumps(json, JSON_ENCODE_ANY);
	bool written = text && emit_scalar(emitter, text, false);
	free(text);
	return written;
}

bool yaml_write(json_t *json, FILE *out, struct error *error)
{
	yaml_emitter_t emitter;
	yaml_event_t event;

	if (!yaml_emitter_initialize(&emitter))
		abort();
	yaml_emitter_set_output_file(&emitter, out);
	yaml_emitter_set_unicode(&emitter, 1);
	yaml_emitter_set_width(&emitter, -1);
	bool written = yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING) &&
	               yaml_emitter_emit(&emitter, &event) &&
	               yaml_document_start_event_initialize(&event, NULL, NULL, NULL, 1) &&
	               yaml_emitter_emit(&emitter, &event) && emit(&emitter, json) &&
	               yaml_document_end_event_initialize(&event, 1) &&
	               yaml_emitter_emit(&emitter, &event) && yaml_emitter_flush(&emitter);
	yaml_emitter_delete(&emitter);
	return written || fail(error, "cannot write the output: %m");
}

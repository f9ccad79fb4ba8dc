#include "cli/yaml_reader.h"
#include "base/words.h"

#include <jansson.h>
#include <string.h>
#include <yaml.h>

#define MAX_ANCHORS 65536
#define CORE_TAG "tag:yaml.org,2002:"

struct yaml_reader {
	yaml_parser_t parser;
	yaml_event_t event; /* the current one */
	const char *data;
	size_t size;
	struct yaml_tree *tree;
	size_t values, bytes; /* so far, with aliases expanded */
	json_t *anchors;      /* each name's index in anchored */
	const struct yaml_value **anchored;
	size_t anchor_count;
	struct error *error;
};

static size_t current_line(const struct yaml_reader *reader)
{
	return reader->event.start_mark.line + 1;
}

static size_t line_at(const struct yaml_reader *reader, size_t offset)
{
	size_t line = 1;

	for (size_t i = 0; i < offset && i < reader->size; i++)
		line += reader->data[i] == '\n';
	return line;
}

/* Whether the line has this text after its indent of spaces. */
static bool line_starts_with(const struct yaml_reader *reader, size_t line, const char *start)
{
	size_t i = 0;

	for (; i < reader->size && line > 1; i++)
		line -= reader->data[i] == '\n';
	while (i < reader->size && reader->data[i] == ' ')
		i++;
	return reader->size - i >= strlen(start) &&
	       memcmp(reader->data + i, start, strlen(start)) == 0;
}

static bool explain_fault(const struct yaml_reader *reader)
{
	const yaml_parser_t *parser = &reader->parser;
	const char *problem = parser->problem ? parser->problem : "out of memory";
	size_t line = parser->problem_mark.line + 1;

	if (parser->error == YAML_READER_ERROR)
		return fail_at(reader->error, line_at(reader, parser->problem_offset),
		               "%s; save the file as UTF-8", problem);
	if (line_starts_with(reader, line, "\t"))
		return fail_at(reader->error, line,
		               "YAML is indented with spaces, and this is a tab");
	if (line_starts_with(reader, line, "```"))
		return fail_at(reader->error, line, "remove the ``` of Markdown around the YAML");
	if (!parser->context)
		return fail_at(reader->error, line, "this is not valid YAML: %s", problem);
	return fail_at(reader->error, line,
	               "this is not valid YAML: %s, %s that starts in line %zu", problem,
	               parser->context, parser->context_mark.line + 1);
}

static bool advance(struct yaml_reader *reader)
{
	yaml_event_delete(&reader->event);
	return yaml_parser_parse(&reader->parser, &reader->event) || explain_fault(reader);
}

static bool charge(struct yaml_reader *reader, size_t values, size_t bytes)
{
	reader->values += values;
	reader->bytes += bytes;
	return (reader->values <= YAML_MAX_VALUES && reader->bytes <= YAML_MAX_BYTES) ||
	       fail_at(reader->error, current_line(reader),
	               "with its aliases expanded, the file passes the limit of %d values or 64 "
	               "MiB",
	               YAML_MAX_VALUES);
}

/* Any other tag asks for something that would not be done, such as decoding or including. */
static bool check_tag(const struct yaml_reader *reader, const yaml_char_t *tag)
{
	static char *const known[] = {CORE_TAG "str",   CORE_TAG "int", CORE_TAG "bool",
	                              CORE_TAG "float", CORE_TAG "seq", CORE_TAG "map"};

	return !tag || words_contain(known, COUNT_OF(known), (const char *)tag) ||
	       fail_at(reader->error, current_line(reader),
	               "tags are not supported; put a value that starts with ! in quotes");
}

static bool read_scalar(struct yaml_reader *reader, struct yaml_value *value)
{
	static char *const nulls[] = {"", "~", "null", "Null", "NULL"};
	const yaml_event_t *event = &reader->event;

	value->text = xstrdup((const char *)event->data.scalar.value);
	value->is_quoted = event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE ||
	                   (event->data.scalar.tag &&
	                    strcmp((const char *)event->data.scalar.tag, CORE_TAG "str") == 0);
	value->kind = !value->is_quoted && words_contain(nulls, COUNT_OF(nulls), value->text)
	                      ? YAML_NOTHING
	                      : YAML_TEXT;
	if (strlen(value->text) != event->data.scalar.length)
		return fail_at(reader->error, value->line, "a value cannot hold a NUL character");
	return check_tag(reader, event->data.scalar.tag) &&
	       charge(reader, 0, event->data.scalar.length);
}

static void append(const struct yaml_value ***items, size_t *count, const struct yaml_value *item)
{
	/* The room doubles at each power of two. */
	if ((*count & (*count - 1)) == 0)
		*items = xreallocarray(*items, *count ? 2 * *count : 1, sizeof(**items));
	(*items)[(*count)++] = item;
}

static bool merge(struct yaml_value *mapping, json_t *keys, const struct yaml_value *source,
                  struct error *error)
{
	if (source->kind != YAML_MAPPING)
		return fail_at(error, mapping->line, "<< takes a mapping, or a list of mappings");
	for (size_t i = 0; i < source->count; i += 2) {
		if (json_object_get(keys, source->items[i]->text))
			continue;
		json_object_set_new_nocheck(keys, source->items[i]->text, json_true());
		append(&mapping->items, &mapping->count, source->items[i]);
		append(&mapping->items, &mapping->count, source->items[i + 1]);
	}
	return true;
}

static bool note_key(json_t *keys, const struct yaml_value *key, struct error *error)
{
	if (!key->text)
		return fail_at(error, key->line,
		               "a key must be a word; put a value that starts with { in quotes");
	const json_t *first = json_object_get(keys, key->text);
	if (first)
		return fail_at(error, key->line, "'%.60s' is given twice, first in line %zu",
		               key->text, (size_t)json_integer_value(first));
	json_object_set_new_nocheck(keys, key->text, json_integer((json_int_t)key->line));
	return true;
}

/* Refuses a repeated key, and puts in the place of << the keys that the mapping lacks. */
static bool settle_keys(struct yaml_value *mapping, struct error *error)
{
	const struct yaml_value **given = mapping->items, *merged = NULL;
	size_t count = mapping->count;
	json_t *keys = json_object();
	bool valid = true;

	mapping->items = NULL;
	mapping->count = 0;
	for (size_t i = 0; i + 1 < count && (valid = note_key(keys, given[i], error)); i += 2) {
		if (!given[i]->is_quoted && strcmp(given[i]->text, "<<") == 0) {
			merged = given[i + 1];
			continue;
		}
		append(&mapping->items, &mapping->count, given[i]);
		append(&mapping->items, &mapping->count, given[i + 1]);
	}
	if (merged && merged->kind == YAML_LIST) {
		for (size_t i = 0; i < merged->count && valid; i++)
			valid = merge(mapping, keys, merged->items[i], error);
	} else if (merged && valid) {
		valid = merge(mapping, keys, merged, error);
	}
	json_decref(keys);
	free(given);
	return valid;
}

static const struct yaml_value *read_value(struct yaml_reader *reader, int depth);

static bool read_collection(struct yaml_reader *reader, struct yaml_value *value, int depth)
{
	const yaml_event_t *event = &reader->event;
	bool is_list = event->type == YAML_SEQUENCE_START_EVENT;

	value->kind = is_list ? YAML_LIST : YAML_MAPPING;
	if (depth == YAML_MAX_DEPTH)
		return fail_at(reader->error, value->line,
		               "it is nested deeper than the limit of %d", YAML_MAX_DEPTH);
	if (!check_tag(reader,
	               is_list ? event->data.sequence_start.tag : event->data.mapping_start.tag))
		return false;
	while (advance(reader)) {
		if (event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT)
			return is_list || settle_keys(value, reader->error);
		const struct yaml_value *item = read_value(reader, depth + 1);
		if (!item)
			break;
		append(&value->items, &value->count, item);
	}
	return false;
}

static const struct yaml_value *read_alias(struct yaml_reader *reader)
{
	const char *name = (const char *)reader->event.data.alias.anchor;
	const json_t *index = json_object_get(reader->anchors, name);

	if (!index) {
		(void)fail_at(
			reader->error, current_line(reader),
			"no anchor before this alias has its name; put a value that starts with "
			"* in quotes");
		return NULL;
	}
	const struct yaml_value *value = reader->anchored[json_integer_value(index)];
	return charge(reader, value->expanded_values, value->expanded_bytes) ? value : NULL;
}

/* Only once the value is whole, so that nothing can hold itself. */
static bool note_anchor(struct yaml_reader *reader, const char *name,
                        const struct yaml_value *value)
{
	if (reader->anchor_count == MAX_ANCHORS)
		return fail_at(reader->error, value->line, "the file has more than %d anchors",
		               MAX_ANCHORS);
	json_object_set_new_nocheck(reader->anchors, name,
	                            json_integer((json_int_t)reader->anchor_count));
	append(&reader->anchored, &reader->anchor_count, value);
	return true;
}

static char *copy_anchor(const yaml_event_t *event)
{
	const yaml_char_t *name = event->data.mapping_start.anchor;

	if (event->type == YAML_SCALAR_EVENT)
		name = event->data.scalar.anchor;
	else if (event->type == YAML_SEQUENCE_START_EVENT)
		name = event->data.sequence_start.anchor;
	return name ? xstrdup((const char *)name) : NULL;
}

/* The value that the current event starts, or NULL. */
static const struct yaml_value *read_value(struct yaml_reader *reader, int depth)
{
	if (reader->event.type == YAML_ALIAS_EVENT)
		return read_alias(reader);
	struct yaml_value *value = xmalloc(sizeof(*value));
	size_t values = reader->values, bytes = reader->bytes;
	char *anchor = copy_anchor(&reader->event);

	*value = (struct yaml_value){.line = current_line(reader), .earlier = reader->tree->latest};
	reader->tree->latest = value;
	bool valid =
		charge(reader, 1, 0) &&
		(reader->event.type == YAML_SCALAR_EVENT ? read_scalar(reader, value)
	                                                 : read_collection(reader, value, depth)) &&
		(!anchor || note_anchor(reader, anchor, value));
	value->expanded_values = reader->values - values;
	value->expanded_bytes = reader->bytes - bytes;
	free(anchor);
	return valid ? value : NULL;
}

/* Empty documents, as a final --- makes, do not count. */
static bool read_documents(struct yaml_reader *reader)
{
	while (advance(reader)) {
		if (reader->event.type == YAML_STREAM_END_EVENT)
			return true;
		if (reader->event.type != YAML_DOCUMENT_START_EVENT)
			continue;
		size_t line = current_line(reader);
		const struct yaml_value *root = advance(reader) ? read_value(reader, 0) : NULL;
		if (!root)
			break;
		if (root->kind == YAML_NOTHING)
			continue;
		if (reader->tree->root)
			return fail_at(reader->error, line,
			               "a second document starts here, and the file must have one");
		reader->tree->root = root;
	}
	return false;
}

bool yaml_tree_read(struct yaml_tree *tree, const char *data, size_t size, struct error *error)
{
	struct yaml_reader reader = {
		.data = data, .size = size, .tree = tree, .anchors = json_object(), .error = error};

	*tree = (struct yaml_tree){0};
	if (!yaml_parser_initialize(&reader.parser))
		abort();
	yaml_parser_set_input_string(&reader.parser, (const unsigned char *)data, size);
	bool valid = size <= YAML_MAX_BYTES
	                     ? read_documents(&reader)
	                     : fail_at(error, line_at(&reader, YAML_MAX_BYTES),
	                               "the file is larger than the limit of 64 MiB");
	yaml_event_delete(&reader.event);
	yaml_parser_delete(&reader.parser);
	json_decref(reader.anchors);
	free(reader.anchored);
	return valid;
}

void yaml_tree_finish(struct yaml_tree *tree)
{
	for (struct yaml_value *value; (value = tree->latest); free(value)) {
		tree->latest = value->earlier;
		free(value->text);
		free(value->items);
	}
}

const struct yaml_value *yaml_member(const struct yaml_value *mapping, const char *key)
{
	for (size_t i = 0; i < mapping->count; i += 2)
		if (strcmp(mapping->items[i]->text, key) == 0)
			return mapping->items[i + 1];
	return NULL;
}

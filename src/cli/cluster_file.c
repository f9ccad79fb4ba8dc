#include "cli/cluster_file.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/words.h"
#include "cli/admin.h"
#include "cli/yaml_reader.h"
#include "frontend/admin/input.h"
#include "frontend/state/cluster.h"

#include <string.h>

static const char *describe_kind(const struct yaml_value *value)
{
	static const char *const names[] = {[YAML_NOTHING] = "nothing",
	                                    [YAML_TEXT] = "a single value",
	                                    [YAML_LIST] = "a list",
	                                    [YAML_MAPPING] = "a mapping"};

	return names[value->kind];
}

static bool refuse_key(const struct yaml_value *key, const struct spelling *spelling,
                       const char *advice, struct error *error)
{
	/* With its colon left out, a key runs on into its value, which may be a secret. */
	int length = (int)strcspn(key->text, " :=");

	if (spelling->meant)
		return fail_at(error, key->line, "unknown key '%.*s'; did you mean '%s'?", length,
		               key->text, spelling->meant);
	return fail_at(error, key->line, "unknown key '%.*s%s'; %s", length > 60 ? 60 : length,
	               key->text, key->text[length] ? "..." : "", advice);
}

static bool check_text(const struct yaml_value *value, const char *key, struct error *error)
{
	if (value->kind == YAML_NOTHING)
		return fail_at(
			error, value->line,
			"'%s' has no value; leave it out for the default, or quote the value", key);
	return value->kind == YAML_TEXT ||
	       fail_at(error, value->line, "'%s' has %s where it takes a single value%s", key,
	               describe_kind(value),
	               value->kind == YAML_MAPPING ? "; quote a value with ': ' or { in it" : "");
}

/* One value, a list of them, or if pairs are allowed a mapping, whose items become KEY=VALUE. */
static bool read_items(const struct yaml_value *value, const char *key, bool allows_pairs,
                       struct words *items, struct error *error)
{
	bool has_pairs = allows_pairs && value->kind == YAML_MAPPING;

	if (value->kind != YAML_LIST && !has_pairs) {
		if (!check_text(value, key, error))
			return false;
		words_add(items, xstrdup(value->text));
		return true;
	}
	if (value->count / (1 + has_pairs) > FLAG_LIST_ROOM)
		return fail_at(error, value->line, "'%s' has more than %d items", key,
		               FLAG_LIST_ROOM);
	for (size_t i = has_pairs; i < value->count; i += 1 + has_pairs) {
		const struct yaml_value *item = value->items[i];

		if (!check_text(item, key, error))
			return false;
		words_add(items, has_pairs ? xformat("%s=%s", value->items[i - 1]->text, item->text)
		                           : xstrdup(item->text));
	}
	return true;
}

static json_t *read_list(const struct flag *flag, const struct yaml_value *value,
                         struct error *error)
{
	struct words items = {0};
	json_t *list = NULL;

	if (read_items(value, flag->name, strcmp(flag->name, "env") == 0, &items, error))
		list = json_array();
	for (size_t i = 0; list && i < items.count; i++)
		json_array_append_new(list, json_string(items.items[i]));
	words_finish(&items);
	return list;
}

static json_t *read_selector(const struct flag *flag, const struct yaml_value *value,
                             struct error *error)
{
	struct words items = {0};
	bool valid = read_items(value, flag->name, true, &items, error);
	char *text = words_join(items.items, items.count, ",");
	json_t *json = valid ? json_string(text_trim(text)) : NULL;

	free(text);
	words_finish(&items);
	return json;
}

/* A scalar is a number or a switch only if JSON would spell it so, but for the letter case. */
static json_t *scalar_to_json(const struct yaml_value *value)
{
	char *lower = text_lower(xstrdup(value->text));
	json_t *json = value->is_quoted ? NULL : json_loads(lower, JSON_DECODE_ANY, NULL);

	free(lower);
	if (json_is_number(json) || json_is_boolean(json))
		return json;
	json_decref(json);
	return json_string(value->text);
}

static json_t *sampling_value_to_json(const struct yaml_value *value, const char *key,
                                      struct error *error)
{
	struct words items = {0};

	if (!read_items(value, key, false, &items, error)) {
		words_finish(&items);
		return NULL;
	}
	json_t *json = value->kind == YAML_LIST ? json_array() : scalar_to_json(value);
	for (size_t i = 0; value->kind == YAML_LIST && i < items.count; i++)
		json_array_append_new(json, json_string(items.items[i]));
	words_finish(&items);
	return json;
}

/* As the text that --sampling takes. */
static json_t *read_sampling(const struct yaml_value *mapping, struct error *error)
{
	json_t *object = json_object();
	bool valid = true;

	for (size_t i = 0; i < mapping->count && valid; i += 2) {
		const char *key = mapping->items[i]->text;

		valid = json_object_set_new(
				object, key,
				sampling_value_to_json(mapping->items[i + 1], key, error)) == 0;
	}
	char *text = json_dumps(object, JSON_COMPACT | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
	json_t *json = valid ? json_string(text) : NULL;
	free(text);
	json_decref(object);
	return json;
}

/* Checks it as the flag does. */
static json_t *read_single(const struct flag *flag, const struct yaml_value *value,
                           struct error *error)
{
	union {
		uint64_t number;
		bool is_on;
		const char *text;
	} parsed;
	struct flag alone = *flag;
	char *text = text_trimmed_copy(value->text);
	json_t *json;

	alone.offset = 0;
	if (!(*text || flag->kind == FLAG_TEXT || fail(error, "it is empty")) ||
	    !flag_store(&alone, &parsed, text, error)) {
		error_prefix(error, "line %zu: '%s'", value->line, flag->name);
		json = NULL;
	} else if (flag->kind == FLAG_COUNT) {
		json = parsed.number == FLAG_ALL ? json_string("all")
		                                 : json_integer((json_int_t)parsed.number);
	} else {
		json = flag->kind == FLAG_SWITCH ? json_boolean(parsed.is_on) : json_string(text);
	}
	free(text);
	return json;
}

static json_t *read_flag_value(const struct flag *flag, const struct yaml_value *value,
                               struct error *error)
{
	if (flag->kind == FLAG_LIST)
		return read_list(flag, value, error);
	if (flag->kind == FLAG_TEXT && strstr(flag->name, "selector"))
		return read_selector(flag, value, error);
	if (value->kind == YAML_MAPPING && strcmp(flag->name, "sampling") == 0)
		return read_sampling(value, error);
	return check_text(value, flag->name, error) ? read_single(flag, value, error) : NULL;
}

static const struct flag *find_flag(const struct entry_kind *kind, const struct yaml_value *key,
                                    struct error *error)
{
	static const struct flag operands[] = {{.name = "name", .kind = FLAG_TEXT},
	                                       {.name = "path", .kind = FLAG_TEXT}};
	struct spelling spelling = {.typed = key->text};
	const struct flag *found = flag_named(kind->add, key->text);

	for (size_t i = 0; i < COUNT_OF(operands) && (int)i < kind->add->max_operands; i++)
		if (strcmp(operands[i].name, key->text) == 0)
			found = &operands[i];
	if (found)
		return found;
	for (size_t i = 0; i < COUNT_OF(operands) && (int)i < kind->add->max_operands; i++)
		spelling_offer(&spelling, operands[i].name);
	for (const struct flag *flag = kind->add->flags; flag->name; flag++)
		spelling_offer(&spelling, flag->name);
	char *advice = xformat("the keys are the flags of `kvyard %s`", kind->add->name);
	refuse_key(key, &spelling, advice, error);
	free(advice);
	return NULL;
}

static bool read_entry(const struct entry_kind *kind, const struct yaml_value *mapping,
                       struct file_entry *entry, struct error *error)
{
	*entry = (struct file_entry){json_object(), mapping->line, json_object()};
	if (mapping->kind != YAML_MAPPING)
		return fail_at(error, mapping->line,
		               "a %s is a mapping like '- name: NAME', not %s", kind->word,
		               describe_kind(mapping));
	for (size_t i = 0; i < mapping->count; i += 2) {
		const struct flag *flag = find_flag(kind, mapping->items[i], error);
		json_t *value = flag ? read_flag_value(flag, mapping->items[i + 1], error) : NULL;

		if (!value)
			return false;
		json_object_set_new(entry->entry, flag->name, value);
		json_object_set_new(entry->lines, flag->name,
		                    json_integer((json_int_t)mapping->items[i]->line));
	}
	const json_t *models = json_object_get(entry->entry, "model");
	if (models && json_array_size(models) == 0)
		return fail_at(
			error, count_of(entry->lines, "model"),
			"an empty 'model' would allow every model; leave it out if that is meant");
	return input_is_name(text_of(entry->entry, "name")) ||
	       fail_at(error, entry->line,
	               "a %s needs a 'name' of 1 to %d bytes, with no control characters",
	               kind->word, MAX_NAME_BYTES);
}

static bool note_name(json_t *names, const struct entry_kind *kind, const struct file_entry *entry,
                      struct error *error)
{
	const char *name = text_of(entry->entry, "name");
	char *lower = text_lower(xstrdup(name));
	size_t first = count_of(names, lower);

	json_object_set_new(names, lower, json_integer((json_int_t)entry->line));
	free(lower);
	return !first || fail_at(error, entry->line, "%s '%s' is given twice, first in line %zu",
	                         kind->word, name, first);
}

static bool read_section(const struct entry_kind *kind, const struct yaml_value *root, size_t limit,
                         struct file_section *section, struct error *error)
{
	const struct yaml_value *list = yaml_member(root, kind->section);

	if (!list)
		return true;
	if (list->kind != YAML_LIST)
		return fail_at(
			error, list->line,
			"'%s' has %s where it takes a list of '- name: NAME'; [] is an empty one",
			kind->section, describe_kind(list));
	if (list->count > limit)
		return fail_at(error, list->items[limit]->line, "a cluster can have %zu %s", limit,
		               kind->section);
	json_t *names = json_object();
	bool valid = true;

	section->is_present = true;
	section->entries = xcalloc(list->count, sizeof(*section->entries));
	for (size_t i = 0; i < list->count && valid; i++) {
		struct file_entry *entry = &section->entries[section->count++];

		valid = read_entry(kind, list->items[i], entry, error) &&
		        note_name(names, kind, entry, error);
	}
	json_decref(names);
	return valid;
}

/* A key that starts with x- only holds anchors. */
static bool check_top_keys(const struct yaml_value *root, struct error *error)
{
	static char *const known[] = {"version", "tenants", "models"};

	for (size_t i = 0; i < root->count; i += 2) {
		const struct yaml_value *key = root->items[i];
		struct spelling spelling = {.typed = key->text};

		if (words_contain(known, COUNT_OF(known), key->text) ||
		    strncmp(key->text, "x-", 2) == 0)
			continue;
		for (size_t j = 0; j < COUNT_OF(known); j++)
			spelling_offer(&spelling, known[j]);
		return refuse_key(key, &spelling, "the file has version, tenants and models",
		                  error);
	}
	return true;
}

/* A later version's keys are unknown here, so its number is the better complaint. */
static bool check_top(const struct yaml_value *root, struct error *error)
{
	if (!root)
		return fail_at(error, 1,
		               "the file is empty; `kvyard export` writes one to start from");
	if (root->kind != YAML_MAPPING)
		return fail_at(
			error, root->line,
			"the file must be a mapping with version, tenants and models, not %s",
			describe_kind(root));
	const struct yaml_value *version = yaml_member(root, "version");
	if (version && (version->kind != YAML_TEXT || strcmp(version->text, "1") != 0))
		return fail_at(
			error, version->line,
			"this kvyard reads 'version: %d' only; a later version needs an upgrade",
			CLUSTER_FILE_VERSION);
	return check_top_keys(root, error) &&
	       (version ||
	        fail_at(error, root->line, "the file needs 'version: %d'", CLUSTER_FILE_VERSION));
}

/* Text from a web page has these, and the fault that one causes shows no sign of it. */
static void mention_no_break_space(const char *data, size_t size, struct error *error)
{
	const char *space = memmem(data, size, "\u00a0", strlen("\u00a0"));
	const struct error fault = *error;
	size_t line = 1;

	if (!space)
		return;
	for (; data < space; data++)
		line += *data == '\n';
	error_format(error,
	             "%s (line %zu has a no-break space, which YAML does not take for a space)",
	             fault.message, line);
}

bool cluster_file_parse(struct cluster_file *file, const char *data, size_t size,
                        struct error *error)
{
	struct yaml_tree tree;

	*file = (struct cluster_file){0};
	bool valid = yaml_tree_read(&tree, data, size, error) && check_top(tree.root, error) &&
	             read_section(&tenant_entries, tree.root, MAX_TENANTS, &file->tenants, error) &&
	             read_section(&model_entries, tree.root, MAX_MODELS, &file->models, error);
	yaml_tree_finish(&tree);
	if (!valid)
		mention_no_break_space(data, size, error);
	return valid;
}

static void finish_section(struct file_section *section)
{
	for (size_t i = 0; i < section->count; i++) {
		json_decref(section->entries[i].entry);
		json_decref(section->entries[i].lines);
	}
	free(section->entries);
}

void cluster_file_finish(struct cluster_file *file)
{
	finish_section(&file->tenants);
	finish_section(&file->models);
}

/* Where the message has the key as a whole word, with dashes or underscores; or NULL. */
static const char *find_key(const char *message, const char *key)
{
	static const char word[] = "abcdefghijklmnopqrstuvwxyz-_";

	for (const char *at = message; *at; at++) {
		size_t length = 0;

		while (key[length] && key[length] == (at[length] == '_' ? '-' : at[length]))
			length++;
		if (!key[length] && at > message && strchr("'-", at[-1]) &&
		    !(at[length] && strchr(word, at[length])))
			return at;
	}
	return NULL;
}

static const char *find_value(const char *message, const json_t *value)
{
	const char *found =
		json_string_length(value) > 2 ? strstr(message, json_string_value(value)) : NULL;

	for (size_t i = 0; i < json_array_size(value) && !found; i++)
		found = find_value(message, json_array_get(value, i));
	return found;
}

bool file_entry_blame(const struct entry_kind *kind, const struct file_entry *entry,
                      struct error *error)
{
	const char *earliest = NULL, *key;
	size_t line = entry->line;
	json_t *value;

	json_object_foreach (entry->entry, key, value) {
		const char *mention = find_key(error->message, key);

		if (!mention)
			mention = find_value(error->message, value);
		if (mention && strcmp(key, "name") != 0 && (!earliest || mention < earliest)) {
			earliest = mention;
			line = count_of(entry->lines, key);
		}
	}
	return fail_within(error, "line %zu: %s %s", line, kind->word,
	                   text_of(entry->entry, "name"));
}

#include "cli/entry.h"
#include "base/text.h"
#include "base/units.h"
#include "base/words.h"
#include "cli/admin.h"

#include <inttypes.h>
#include <string.h>

#define MAX_SHOWN 300

extern const struct command command_tenant_add, command_model_add;

const struct entry_kind tenant_entries = {"tenant", "tenants", &command_tenant_add, tenant_input};
const struct entry_kind model_entries = {"model", "models", &command_model_add, model_input};

/* Each spells one item of a list, or gives NULL for an item that is another flag's. */
typedef json_t *item_speller(const json_t *item);

static json_t *spell_adapter(const json_t *item)
{
	const char *path = text_of(item, "path");
	float scale = (float)json_number_value(json_object_get(item, "scale"));
	char digits[32];

	if (json_is_true(json_object_get(item, "companion")))
		return NULL;
	if (scale == 1 && !strchr(path, ':'))
		return json_string(path);
	snprintf(digits, sizeof(digits), "%g", scale);
	if (strtof(digits, NULL) != scale)
		snprintf(digits, sizeof(digits), "%.9g", scale);
	return json_sprintf("%s:%s", path, digits);
}

static json_t *spell_companion(const json_t *item)
{
	return json_is_true(json_object_get(item, "companion")) ? json_string(text_of(item, "path"))
	                                                        : NULL;
}

static json_t *spell_for_all_nodes(const json_t *item)
{
	return *text_of(item, "selector") ? NULL : json_string(text_of(item, "value"));
}

static json_t *spell_for_some_nodes(const json_t *item)
{
	const char *selector = text_of(item, "selector");

	return *selector ? json_sprintf("%s:%s", selector, text_of(item, "value")) : NULL;
}

/* The flags whose field is not named after them, or is shared with another flag. */
static const struct irregular_flag {
	const char *flag, *field;
	item_speller *spell;
} irregular_flags[] = {
	{"adapter", "adapters", spell_adapter}, {"companion", "adapters", spell_companion},
	{"exec", "exec", spell_for_all_nodes},  {"exec-on", "exec", spell_for_some_nodes},
	{"env", "env", spell_for_all_nodes},    {"env-on", "env", spell_for_some_nodes},
	{"engine-kind", "kind", NULL},          {"allow-path", "paths", NULL},
};

static json_t *get_field(const json_t *definition, const char *field)
{
	json_t *value = json_object_get(definition, field);

	return value ? value : json_object_get(json_object_get(definition, "server"), field);
}

/* --idle-timeout is idle_timeout_ms, and --alias is aliases. */
static json_t *get_regular_field(const json_t *definition, const struct flag *flag)
{
	static const char *const endings[] = {"", "_ms", "s", "es"};
	json_t *value = NULL;

	for (size_t i = 0; i < COUNT_OF(endings) && !value; i++) {
		char *field = xformat("%s%s", flag->name, endings[i]);

		for (char *dash = field; (dash = strchr(dash, '-'));)
			*dash = '_';
		value = get_field(definition, field);
		free(field);
	}
	return value;
}

/* Unlike format_size(), without rounding. */
static json_t *spell_size(uint64_t bytes)
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
	size_t unit = 0;

	for (; bytes && bytes % 1024 == 0 && unit + 1 < COUNT_OF(units); unit++)
		bytes /= 1024;
	return json_sprintf("%" PRIu64 "%s", bytes, units[unit]);
}

static json_t *spell_items(const struct flag *flag, const json_t *items, item_speller *spell)
{
	json_t *list = json_array();

	for (size_t i = 0; i < json_array_size(items); i++)
		json_array_append_new(list, spell(json_array_get(items, i)));
	json_t *value = flag->kind == FLAG_LIST ? list : json_array_get(list, 0);
	value = json_array_size(list) ? json_incref(value) : NULL;
	json_decref(list);
	return value;
}

/* NULL when the definition leaves the flag alone. */
static json_t *spell_flag(const struct flag *flag, const json_t *definition)
{
	json_t *value = get_regular_field(definition, flag);

	for (size_t i = 0; i < COUNT_OF(irregular_flags); i++) {
		const struct irregular_flag *irregular = &irregular_flags[i];

		if (strcmp(irregular->flag, flag->name) != 0)
			continue;
		value = get_field(definition, irregular->field);
		if (irregular->spell)
			return spell_items(flag, value, irregular->spell);
	}
	if (!value || (json_is_array(value) && json_array_size(value) == 0))
		return NULL;
	if (flag->kind == FLAG_SIZE)
		return spell_size((uint64_t)json_integer_value(value));
	if (flag->kind == FLAG_DURATION)
		return json_string(format_duration(json_integer_value(value) * MILLISECOND).text);
	return json_incref(value);
}

json_t *entry_from_definition(const struct entry_kind *kind, const json_t *definition)
{
	json_t *entry = json_pack("{s:s,s:O*}", "name", text_of(definition, "name"), "path",
	                          json_object_get(definition, "path"));

	for (const struct flag *flag = kind->add->flags; flag->name; flag++) {
		json_t *value = spell_flag(flag, definition);

		if (value)
			json_object_set_new(entry, flag->name, value);
	}
	return entry;
}

/* The options point into the entry. */
static bool store_value(const struct flag *flag, void *options, const json_t *value,
                        struct error *error)
{
	if (json_is_string(value))
		return flag_store(flag, options, json_string_value(value), error);
	if (json_is_array(value)) {
		bool stored = true;

		for (size_t i = 0; i < json_array_size(value) && stored; i++)
			stored = flag_store(flag, options,
			                    json_string_value(json_array_get(value, i)), error);
		return stored;
	}
	char *text = json_dumps(value, JSON_ENCODE_ANY);
	bool stored = flag_store(flag, options, text, error);
	free(text);
	return stored;
}

json_t *entry_to_input(const struct entry_kind *kind, const json_t *entry, struct error *error)
{
	const struct command *add = kind->add;
	char *operands[] = {(char *)text_of(entry, "name"), (char *)text_of(entry, "path")};
	struct invocation call = {
		.options =
			memcpy(xmalloc(add->options_size), add->initial_options, add->options_size),
		.operands = operands,
		.operand_count = add->max_operands,
	};
	bool valid = true;

	for (const struct flag *flag = add->flags; flag->name && valid; flag++) {
		const json_t *value = json_object_get(entry, flag->name);

		valid = !value || store_value(flag, call.options, value, error) ||
		        fail_within(error, "--%s", flag->name);
	}
	json_t *input = valid ? kind->make_input(&call, error) : NULL;
	free(call.options);
	return input;
}

json_t *entry_compare(json_t *from, json_t *to)
{
	json_t *differences = json_object();
	const char *key;
	json_t *value;

	json_object_foreach (to, key, value)
		if (!json_equal(value, json_object_get(from, key)))
			json_object_set_new(differences, key,
			                    json_pack("{s:O?,s:O}", "from",
			                              json_object_get(from, key), "to", value));
	json_object_foreach (from, key, value)
		if (!json_object_get(to, key))
			json_object_set_new(differences, key,
			                    json_pack("{s:O,s:n}", "from", value, "to"));
	json_object_del(differences, "name");
	return differences;
}

char *entry_show_value(const json_t *value)
{
	char *whole = json_is_string(value) ? xstrdup(json_string_value(value))
	                                    : json_dumps(value, JSON_ENCODE_ANY);
	char *text = xformat("%.*s%s", MAX_SHOWN, whole, strlen(whole) > MAX_SHOWN ? "..." : "");

	text_make_utf8(text);
	text_make_printable(text);
	free(whole);
	return text;
}

const struct flag *flag_named(const struct command *command, const char *name)
{
	for (const struct flag *flag = command->flags; flag->name; flag++)
		if (strcmp(flag->name, name) == 0)
			return flag;
	return NULL;
}

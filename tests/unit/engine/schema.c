#include "engine/schema.h"
#include "../mentions.h"
#include "engine/pattern.h"
#include "texts.h"

/* Takes over the schema. A NULL cause says that it is to be accepted. */
static void expect(json_t *schema, const char *cause)
{
	struct refusal refusal = {0};

	cr_assert(schema);
	cr_assert_eq(schema_check(schema, "json_schema", &refusal), !cause, "%s; expected: %s",
	             refusal.error.message, cause ? cause : "none");
	if (cause) {
		assert_mentions(refusal.error.message, cause);
		cr_assert_str_eq(refusal.param, "json_schema");
	}
	json_decref(schema);
}

static json_t *parse(const char *text)
{
	return json_loads(text, 0, NULL);
}

static json_t *with_pattern(const char *pattern)
{
	return json_pack("{s:s,s:s}", "type", "string", "pattern", pattern);
}

static json_t *reference(size_t index)
{
	return json_pack("{s:o}", "$ref", json_sprintf("#/$defs/%zu", index));
}

static json_t *in_property(size_t index)
{
	return json_pack("{s:{s:o}}", "properties", "next", reference(index));
}

static json_t *either(size_t index)
{
	return json_pack("{s:[o,o]}", "anyOf", reference(index), reference(index));
}

static json_t *both(size_t index)
{
	return json_pack("{s:[o,o]}", "allOf", reference(index), reference(index));
}

/* Each definition leads to the next by `link`. */
static json_t *chain(size_t count, json_t *(*link)(size_t index))
{
	json_t *schema = reference(0), *definitions = json_object();
	char name[24];

	for (size_t i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "%zu", i);
		json_object_set_new(definitions, name, i + 1 < count ? link(i + 1) : json_object());
	}
	json_object_set_new(schema, "$defs", definitions);
	return schema;
}

static json_t *wide_object(size_t count)
{
	json_t *properties = json_object();
	char name[32];

	for (size_t i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "property_%zu", i);
		json_object_set_new(properties, name, json_pack("{s:s}", "type", "string"));
	}
	return json_pack("{s:o}", "properties", properties);
}

Test(schema, accepts_a_recursive_type)
{
	expect(parse("{\"$ref\": \"#/$defs/node\", \"$defs\": {\"node\": {\"properties\": {"
	             "\"parent\": {\"anyOf\": [{\"$ref\": \"#/$defs/node\"}, {\"type\": "
	             "\"null\"}]},"
	             "\"children\": {\"items\": {\"$ref\": \"#/$defs/node\"}, \"maxItems\": 1e9},"
	             "\"pattern\": {\"type\": [\"string\", \"null\"]}}}}}"),
	       NULL);
}

Test(schema, bounds_references)
{
	expect(chain(1000, reference), NULL);
	expect(chain(20000, reference), "chain more than 1024");
	expect(chain(1000, in_property), NULL);
	expect(chain(20000, in_property), "more than 2048 levels");
	expect(chain(8, either), NULL);
	expect(chain(40, either), "more than 16384 alternatives");
	expect(chain(8, both), NULL);
	expect(chain(40, both), "more than 2000000 symbols");
	expect(parse("{\"$ref\": \"#/a\", \"a\": {\"$ref\": \"#/a\"}}"), "loop");
}

Test(schema, bounds_objects_and_counts)
{
	expect(wide_object(SCHEMA_MAX_PROPERTIES), NULL);
	expect(wide_object(SCHEMA_MAX_PROPERTIES + 1), "more than 1024 properties");
	expect(parse("{\"minLength\": 3, \"maxLength\": 2}"), "minLength above its maxLength");
	expect(parse("{\"type\": [\"object\", \"object\"]}"), "distinct names");
}

Test(schema, checks_a_pattern_as_the_grammar_that_it_becomes)
{
	char *deep = nested("^", "(", "a", ")", "$", GRAMMAR_MAX_NESTING + 1);
	char *huge = nested("^", "(", "a", ")", "$", 100000);

	expect(with_pattern("^(?!\\.)(?:[\\w'+\\-\\](]*)\\(@([a-z0-9]+\\.){1,}\\p{L}{2,63}?$"),
	       NULL);
	expect(with_pattern("^\\d{3}-\\d{,4}|$"), NULL);
	expect(with_pattern(deep), "nests deeper than 128");
	expect(with_pattern(huge), "longer than 16384 bytes");
	expect(with_pattern("^a]$"), "bare ]");
	expect(with_pattern("^*$"), "repeats nothing");
	expect(with_pattern("^a{5,1}$"), "minimum is above");
	free(deep);
	free(huge);
}

Test(schema, tools_share_the_limits_and_the_refusal_names_one)
{
	json_t *tools = json_array();
	struct refusal refusal;

	for (size_t i = 0; i < 1000; i++)
		json_array_append_new(tools, json_pack("{s:{s:s,s:o}}", "function", "name", "f",
		                                       "parameters", wide_object(20)));
	cr_assert(schema_check_tools(tools, &refusal), "%s", refusal.error.message);
	for (size_t i = 0; i < 20; i++)
		json_array_append_new(tools, json_pack("{s:{s:s,s:o}}", "function", "name", "f",
		                                       "parameters", wide_object(1000)));
	cr_assert_not(schema_check_tools(tools, &refusal));
	assert_mentions(refusal.error.message, "'tools[1011]' would make a grammar of more than");
	json_decref(tools);
}

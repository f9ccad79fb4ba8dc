#include "engine/schema.h"
#include "engine/fields.h"
#include "engine/pattern.h"

#include <string.h>
#include <sys/param.h>

/* What a schema adds to the grammar, and what a rule's name does: its path, in a few rules. */
#define SYMBOLS_PER_SCHEMA 16
#define NAME_BYTES_PER_SYMBOL 16
#define PROPERTY_PAIRS_PER_SYMBOL 8 /* each optional property lists those after it */

struct schema_walk {
	const json_t *root;
	size_t symbols;
	unsigned deepest;
	json_t *depths;  /* of each $ref's target, by its text: older servers mix up tools' $refs */
	json_t *visited; /* the $refs of this root */
	size_t levels;   /* the sum of those depths, which no chain of $refs can pass */
	struct error error;
};

struct schema_place {
	unsigned depth;
	size_t name_bytes;
};

static bool charge(struct schema_walk *walk, size_t symbols)
{
	walk->symbols += symbols;
	return walk->symbols <= SCHEMA_MAX_SYMBOLS ||
	       fail(&walk->error, "would make a grammar of more than %d symbols",
	            SCHEMA_MAX_SYMBOLS);
}

static bool check_name(struct schema_walk *walk, size_t bytes, const char *what)
{
	return bytes <= SCHEMA_MAX_NAME_BYTES ||
	       fail(&walk->error, "has %s of more than %d bytes", what, SCHEMA_MAX_NAME_BYTES);
}

/* NULL for what the server refuses by itself. */
static const json_t *resolve(const struct schema_walk *walk, const json_t *schema)
{
	struct span ref = span_of(field(schema, "$ref"));

	if (!ref.bytes || ref.size > SCHEMA_MAX_NAME_BYTES || strncmp(ref.bytes, "#/", 2) != 0)
		return NULL;
	char *path = xstrdup(ref.bytes + 2), *rest = path;
	const json_t *target = walk->root;

	for (const char *step; target && (step = strsep(&rest, "/"));)
		target = json_is_array(target) ? json_array_get(target, strtoull(step, NULL, 10))
		                               : json_object_get(target, step);
	free(path);
	return target;
}

/* Adds the ways in which a value of this schema can start. Each path to a schema counts. */
// NOLINTNEXTLINE(misc-no-recursion): the chain is bounded
static bool count_alternatives(struct schema_walk *walk, const json_t *schema, unsigned chain,
                               size_t *count)
{
	const json_t *target = resolve(walk, schema);
	const json_t *choices = field(schema, field(schema, "oneOf") ? "oneOf" : "anyOf");

	*count += 1 + json_array_size(field(schema, "enum"));
	if (chain > GRAMMAR_MAX_CHAIN)
		return fail(&walk->error, "has $refs that loop, or that chain more than %d schemas",
		            GRAMMAR_MAX_CHAIN);
	if (*count > GRAMMAR_MAX_ALTERNATIVES)
		return fail(&walk->error, "has more than %d alternatives for one value",
		            GRAMMAR_MAX_ALTERNATIVES);
	if (!charge(walk, 1) || (target && !count_alternatives(walk, target, chain + 1, count)))
		return false;
	for (size_t i = 0; i < json_array_size(choices); i++)
		if (!count_alternatives(walk, json_array_get(choices, i), chain + 1, count))
			return false;
	return true;
}

/* The server reads these as C's int. */
static bool check_bounds(struct schema_walk *walk, const json_t *schema, const char *min_name,
                         const char *max_name)
{
	int32_t min =
		(int32_t)(int64_t)MIN(MAX(json_number_value(field(schema, min_name)), 0), 1e18);
	int32_t max = -1;

	if (json_is_number(field(schema, max_name)))
		max = (int32_t)(int64_t)MIN(MAX(json_number_value(field(schema, max_name)), -1),
		                            1e18);
	if (max >= 0 && min > max)
		return fail(&walk->error, "has a %s above its %s", min_name, max_name);
	int32_t copies = max >= 0 && max <= GRAMMAR_MAX_REPEATS ? max : min;
	return charge(walk, (size_t)MIN(MAX(copies, 0), GRAMMAR_MAX_REPEATS));
}

/* The server converts the whole schema again for each type. */
static bool check_types(struct schema_walk *walk, const json_t *types)
{
	for (size_t i = 0; i < json_array_size(types); i++) {
		bool fresh = json_is_string(json_array_get(types, i));

		for (size_t earlier = 0; fresh && earlier < i; earlier++)
			fresh = !json_equal(json_array_get(types, earlier),
			                    json_array_get(types, i));
		if (!fresh)
			return fail(&walk->error,
			            "has a 'type' that is not a list of distinct names");
		if (!charge(walk, i * SYMBOLS_PER_SCHEMA))
			return false;
	}
	return true;
}

static bool check_values(struct schema_walk *walk, const json_t *schema)
{
	const json_t *values = field(schema, field(schema, "const") ? "const" : "enum");
	const json_t *pattern = field(schema, "pattern");
	size_t symbols = 0;
	struct error error;

	if (json_is_string(pattern) && !pattern_check(pattern, &symbols, &error))
		return fail(&walk->error, "has a 'pattern' that %s", error.message);
	if (values)
		symbols += json_dumpb(values, NULL, 0, JSON_ENCODE_ANY | JSON_COMPACT);
	return charge(walk, symbols) && check_types(walk, field(schema, "type")) &&
	       check_name(walk, json_string_length(field(schema, "format")), "a 'format'") &&
	       check_bounds(walk, schema, "minLength", "maxLength") &&
	       check_bounds(walk, schema, "minItems", "maxItems");
}

static bool visit(struct schema_walk *walk, const json_t *schema, struct schema_place place,
                  bool merged);

// NOLINTNEXTLINE(misc-no-recursion): visit() bounds the depth
static bool visit_each(struct schema_walk *walk, const json_t *schemas, struct schema_place place,
                       bool merged)
{
	for (size_t i = 0; i < json_array_size(schemas); i++)
		if (!visit(walk, json_array_get(schemas, i), place, merged))
			return false;
	return !json_is_object(schemas) || visit(walk, schemas, place, merged);
}

// NOLINTNEXTLINE(misc-no-recursion): visit() bounds the depth
static bool visit_properties(struct schema_walk *walk, json_t *properties,
                             struct schema_place place)
{
	size_t count = json_object_size(properties);
	const char *name;
	json_t *value;

	if (count > SCHEMA_MAX_PROPERTIES)
		return fail(&walk->error, "has an object of more than %d properties",
		            SCHEMA_MAX_PROPERTIES);
	json_object_foreach (properties, name, value)
		if (!visit(walk, value,
		           (struct schema_place){place.depth, place.name_bytes + strlen(name)},
		           false))
			return false;
	return charge(walk, count * count / PROPERTY_PAIRS_PER_SYMBOL);
}

/* A $ref becomes a rule's name, but for one that allOf merges: that is written out in place. */
// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded
static bool visit(struct schema_walk *walk, const json_t *schema, struct schema_place place,
                  bool merged)
{
	size_t types = MAX(json_array_size(field(schema, "type")), 1), alternatives = 0;

	if (++place.depth > ESCAPE_MAX_DEPTH)
		return fail(&walk->error,
		            "refers to itself through allOf, or nests deeper than %d levels there; "
		            "use a bare $ref",
		            ESCAPE_MAX_DEPTH);
	walk->deepest = MAX(walk->deepest, place.depth);
	if (!check_name(walk, place.name_bytes, "a path of names") ||
	    !charge(walk, SYMBOLS_PER_SCHEMA + place.name_bytes / NAME_BYTES_PER_SYMBOL) ||
	    !check_values(walk, schema) || !count_alternatives(walk, schema, 0, &alternatives))
		return false;
	for (size_t i = 0; i < types; i++)
		if (!visit_each(walk, field(schema, "allOf"), place, true))
			return false;
	return (!merged || visit_each(walk, resolve(walk, schema), place, true)) &&
	       visit_each(walk, field(schema, "anyOf"), place, merged) &&
	       visit_each(walk, field(schema, "oneOf"), place, merged) &&
	       visit_each(walk, field(schema, "items"), place, false) &&
	       visit_each(walk, field(schema, "prefixItems"), place, false) &&
	       visit_each(walk, field(schema, "additionalProperties"), place, false) &&
	       visit_properties(walk, field(schema, "properties"), place);
}

static bool visit_target(struct schema_walk *walk, const json_t *referrer)
{
	struct span ref = span_of(field(referrer, "$ref"));

	if (!ref.bytes || json_object_get(walk->visited, ref.bytes))
		return true;
	if (strlen(ref.bytes) != ref.size)
		return fail(&walk->error, "has a NUL in a $ref");
	json_object_set_new(walk->visited, ref.bytes, json_true());
	walk->deepest = 0;
	if (!check_name(walk, ref.size, "a $ref") ||
	    !visit(walk, resolve(walk, referrer), (struct schema_place){0, ref.size}, false))
		return false;
	size_t known = (size_t)json_integer_value(json_object_get(walk->depths, ref.bytes));
	if (walk->deepest > known) {
		walk->levels += walk->deepest - known;
		json_object_set_new(walk->depths, ref.bytes, json_integer(walk->deepest));
	}
	return walk->levels <= SCHEMA_MAX_REF_LEVELS ||
	       fail(&walk->error, "has $refs to more than %d levels of schemas in all",
	            SCHEMA_MAX_REF_LEVELS);
}

/* A $ref may point anywhere, so one counts wherever it is. */
// NOLINTNEXTLINE(misc-no-recursion): the caller has bounded the depth
static bool visit_targets(struct schema_walk *walk, json_t *json)
{
	const char *key;
	size_t index;
	json_t *value;

	json_array_foreach (json, index, value)
		if (!visit_targets(walk, value))
			return false;
	json_object_foreach (json, key, value)
		if (!visit_targets(walk, value))
			return false;
	return visit_target(walk, json);
}

static bool check_root(struct schema_walk *walk, const json_t *root, size_t name_bytes)
{
	walk->root = root;
	json_object_clear(walk->visited);
	return check_name(walk, name_bytes, "a name") &&
	       visit(walk, root, (struct schema_place){0, name_bytes}, false) &&
	       visit_targets(walk, (json_t *)root);
}

bool schema_check(const json_t *schema, const char *param, struct refusal *refusal)
{
	struct schema_walk walk = {.depths = json_object(), .visited = json_object()};
	bool valid =
		check_root(&walk, schema, 0) ||
		refuse(refusal, INVALID, param, "the schema of '%s' %s", param, walk.error.message);

	json_decref(walk.depths);
	json_decref(walk.visited);
	return valid;
}

bool schema_check_tools(const json_t *tools, struct refusal *refusal)
{
	struct schema_walk walk = {.depths = json_object(), .visited = json_object()};
	bool valid = true;

	for (size_t i = 0; valid && i < json_array_size(tools); i++) {
		const json_t *function = field(json_array_get(tools, i), "function");

		valid = check_root(&walk, field(function, "parameters"),
		                   json_string_length(field(function, "name"))) ||
		        refuse(refusal, INVALID, "tools", "'tools[%zu]' %s", i, walk.error.message);
	}
	json_decref(walk.depths);
	json_decref(walk.visited);
	return valid;
}

/* A YAML document as a tree that knows its lines. Scalars stay text, so `no` and `1e3` do too. */
#pragma once

#include "base/error.h"

/* The first two hold both for the file and for what its aliases expand to. */
#define YAML_MAX_BYTES (64 * MIB)
#define YAML_MAX_VALUES 2000000
#define YAML_MAX_DEPTH 16

enum yaml_kind {
	YAML_NOTHING, /* an unquoted ~ or null, or no value at all */
	YAML_TEXT,
	YAML_LIST,
	YAML_MAPPING,
};

struct yaml_value {
	enum yaml_kind kind;
	size_t line;
	char *text; /* of a scalar: UTF-8, with no NUL */
	bool is_quoted;
	/* A mapping has keys and values in turn. Its keys are scalars, and differ. */
	const struct yaml_value **items;
	size_t count;

	size_t expanded_values, expanded_bytes;
	struct yaml_value *earlier; /* all of a document's values, for yaml_tree_finish() */
};

struct yaml_tree {
	const struct yaml_value *root; /* NULL for a file with no value */
	struct yaml_value *latest;
};

/* Resolves aliases and << keys. An error starts with its line. Needs yaml_tree_finish() anyway. */
bool yaml_tree_read(struct yaml_tree *tree, const char *data, size_t size, struct error *error);
void yaml_tree_finish(struct yaml_tree *tree);
/* The value under a key of a mapping, or NULL. */
const struct yaml_value *yaml_member(const struct yaml_value *mapping, const char *key);

#define fail_at(error, line, ...)                                                                  \
	(error_format(error, __VA_ARGS__), fail_within(error, "line %zu", (size_t)(line)))

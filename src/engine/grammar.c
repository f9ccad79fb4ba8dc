#include "engine/grammar.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#define NO_NODE 0
#define UNBOUNDED UINT32_MAX

enum grammar_kind {
	TERMINAL,
	REFERENCE,
	REPETITION,
	SEQUENCE,
	CHOICE
};
enum grammar_visit {
	UNSEEN,
	OPEN,
	MEASURED
};

struct grammar_node {
	enum grammar_kind kind;
	uint32_t offset;
	uint32_t child, next;
	uint32_t copies; /* of a repetition */

	/* Of what it expands to before it has matched a character. */
	enum grammar_visit visit;
	bool nullable;
	uint32_t chain, alternatives;
};

struct grammar {
	struct span text;
	size_t at;
	struct grammar_node *nodes;
	uint32_t count, capacity;
	json_t *rules; /* the index of each name's node */
	size_t symbols;
	struct error *error;
};

static uint32_t add_node(struct grammar *grammar, enum grammar_kind kind, size_t offset)
{
	if (grammar->count >= grammar->capacity) {
		grammar->capacity = 2 * grammar->count;
		grammar->nodes =
			xreallocarray(grammar->nodes, grammar->capacity, sizeof(*grammar->nodes));
	}
	grammar->nodes[grammar->count] = (struct grammar_node){kind, (uint32_t)offset, .next = 0};
	return grammar->count++;
}

static void append(struct grammar *grammar, uint32_t parent, uint32_t *last, uint32_t node)
{
	*(*last ? &grammar->nodes[*last].next : &grammar->nodes[parent].child) = node;
	*last = node;
}

static char peek(const struct grammar *grammar)
{
	if (grammar->at >= grammar->text.size)
		return '\0';
	return grammar->text.bytes[grammar->at];
}

static bool is_at(const struct grammar *grammar, const char *characters)
{
	return peek(grammar) && strchr(characters, peek(grammar));
}

static void skip_space(struct grammar *grammar)
{
	for (bool in_comment = false; peek(grammar) && (in_comment || is_at(grammar, " \t\r\n#"));
	     grammar->at++)
		in_comment = (in_comment || is_at(grammar, "#")) && !is_at(grammar, "\r\n");
}

static bool take(struct grammar *grammar, const char *word)
{
	size_t size = strlen(word);

	if (grammar->text.size - grammar->at < size ||
	    memcmp(grammar->text.bytes + grammar->at, word, size) != 0)
		return false;
	grammar->at += size;
	skip_space(grammar);
	return true;
}

/* A new string, which is empty where there is no name. */
static char *take_name(struct grammar *grammar)
{
	size_t start = grammar->at;

	while (isalnum((unsigned char)peek(grammar)) || is_at(grammar, "-"))
		grammar->at++;
	char *name = xformat("%.*s", (int)(grammar->at - start), grammar->text.bytes + start);
	skip_space(grammar);
	return name;
}

static bool starts_rule(struct grammar *grammar)
{
	size_t start = grammar->at;

	free(take_name(grammar));
	bool starts = take(grammar, "::=");
	grammar->at = start;
	return starts;
}

static bool take_count(struct grammar *grammar, uint32_t *count)
{
	if (!isdigit((unsigned char)peek(grammar)))
		return false;
	for (*count = 0; isdigit((unsigned char)peek(grammar)); grammar->at++)
		*count = (uint32_t)MIN(*count * 10ULL + (uint32_t)(peek(grammar) - '0'), INT32_MAX);
	skip_space(grammar);
	return true;
}

static bool parse_bounds(struct grammar *grammar, uint32_t *min, uint32_t *max)
{
	*min = is_at(grammar, "+");
	*max = is_at(grammar, "?") ? 1 : UNBOUNDED;
	if (take(grammar, "*") || take(grammar, "+") || take(grammar, "?"))
		return true;
	bool counted = take(grammar, "{") && take_count(grammar, min);
	if (take(grammar, ","))
		take_count(grammar, max);
	else
		*max = *min;
	if (!counted || !take(grammar, "}"))
		return fail(grammar->error, "has a repetition that is not {M}, {M,} or {M,N}");
	return *min <= *max ||
	       fail(grammar->error, "has a repetition whose minimum is above its maximum");
}

static bool check_symbols(const struct grammar *grammar)
{
	return grammar->symbols <= GRAMMAR_MAX_SYMBOLS ||
	       fail(grammar->error, "is larger than %zu bytes with its repetitions written out",
	            GRAMMAR_MAX_SYMBOLS);
}

/* `size` is what one copy of the item takes. */
static bool parse_repetitions(struct grammar *grammar, uint32_t *item, size_t size)
{
	while (is_at(grammar, "*+?{")) {
		uint32_t repetition = add_node(grammar, REPETITION, grammar->at), min, max;
		struct grammar_node *node = &grammar->nodes[repetition];

		if (!parse_bounds(grammar, &min, &max))
			return false;
		node->child = *item;
		node->nullable = min == 0;
		node->copies = MAX(max <= GRAMMAR_MAX_REPEATS ? max : min + 1, 1);
		grammar->symbols += size * (node->copies - 1);
		size *= node->copies;
		if (!check_symbols(grammar))
			return false;
		*item = repetition;
	}
	return true;
}

/* A string, a class of characters or a token. */
static bool parse_terminal(struct grammar *grammar, uint32_t node, size_t *size)
{
	int close = is_at(grammar, "\"") ? '"' : is_at(grammar, "[") ? ']' : '>';

	grammar->at++;
	if (close == ']' && is_at(grammar, "^"))
		grammar->at++;
	size_t start = grammar->at;
	for (; peek(grammar) != close; grammar->at++) {
		grammar->at += close != '>' && is_at(grammar, "\\");
		if (!peek(grammar)) {
			grammar->at = grammar->nodes[node].offset;
			return fail(grammar->error, "lacks a closing %c", close);
		}
	}
	grammar->nodes[node].nullable = grammar->at == start;
	*size += grammar->at++ - start;
	skip_space(grammar);
	return true;
}

static bool parse_choice(struct grammar *grammar, unsigned nesting, uint32_t *choice);

// NOLINTNEXTLINE(misc-no-recursion): the nesting is bounded
static bool parse_item(struct grammar *grammar, unsigned nesting, uint32_t *item)
{
	size_t start = grammar->at, size = 1;

	if (take(grammar, "(")) {
		if (!parse_choice(grammar, nesting + 1, item))
			return false;
		if (!take(grammar, ")"))
			return fail(grammar->error, "lacks a closing )");
	} else if (take(grammar, ".")) {
		*item = add_node(grammar, TERMINAL, start);
	} else if (is_at(grammar, "\"[<!")) {
		*item = add_node(grammar, TERMINAL, start);
		if (!parse_terminal(grammar, *item, &size))
			return false;
	} else if (is_at(grammar, "*+?{")) {
		return fail(grammar->error, "repeats nothing");
	} else {
		*item = add_node(grammar, REFERENCE, start);
		free(take_name(grammar));
		if (grammar->at == start)
			return fail(grammar->error, "has a character that GBNF does not allow");
	}
	return parse_repetitions(grammar, item, size);
}

// NOLINTNEXTLINE(misc-no-recursion): the nesting is bounded
static bool parse_choice(struct grammar *grammar, unsigned nesting, uint32_t *choice)
{
	uint32_t last_sequence = NO_NODE;

	if (nesting > GRAMMAR_MAX_NESTING)
		return fail(grammar->error, "nests deeper than %d levels", GRAMMAR_MAX_NESTING);
	*choice = add_node(grammar, CHOICE, grammar->at);
	do {
		uint32_t sequence = add_node(grammar, SEQUENCE, grammar->at), last = NO_NODE, item;

		append(grammar, *choice, &last_sequence, sequence);
		while (peek(grammar) && !is_at(grammar, "|)") && !starts_rule(grammar)) {
			if (!parse_item(grammar, nesting, &item))
				return false;
			append(grammar, sequence, &last, item);
		}
	} while (take(grammar, "|"));
	return true;
}

static bool parse_rule(struct grammar *grammar)
{
	char *name = take_name(grammar);
	uint32_t choice = NO_NODE;
	bool valid = (strlen(name) <= GRAMMAR_MAX_NAME_BYTES ||
	              fail(grammar->error, "has a name of more than %d bytes",
	                   GRAMMAR_MAX_NAME_BYTES)) &&
	             ((*name && take(grammar, "::=")) ||
	              fail(grammar->error, "is not GBNF: a rule starts with NAME ::=")) &&
	             parse_choice(grammar, 0, &choice);

	json_object_set_new(grammar->rules, name, json_integer(choice));
	free(name);
	return valid;
}

static bool link_references(struct grammar *grammar)
{
	for (uint32_t i = 1; i < grammar->count; i++) {
		struct grammar_node *node = &grammar->nodes[i];

		if (node->kind != REFERENCE)
			continue;
		grammar->at = node->offset;
		char *name = take_name(grammar);
		node->child = (uint32_t)json_integer_value(json_object_get(grammar->rules, name));
		free(name);
		grammar->at = node->offset;
		if (!node->child)
			return fail(grammar->error, "uses a rule that it does not define");
	}
	grammar->at = 0;
	return json_object_get(grammar->rules, "root") ||
	       fail(grammar->error, "has no rule named root");
}

static bool check_expansion(struct grammar *grammar, const struct grammar_node *node,
                            uint64_t chain, uint64_t alternatives)
{
	grammar->at = node->offset;
	if (chain > GRAMMAR_MAX_CHAIN)
		return fail(grammar->error, "chains more than %d rules and groups",
		            GRAMMAR_MAX_CHAIN);
	return alternatives <= GRAMMAR_MAX_ALTERNATIVES ||
	       fail(grammar->error, "has more than %d alternatives at one character",
	            GRAMMAR_MAX_ALTERNATIVES);
}

/* The server follows every path to a rule anew, so each path counts. */
// NOLINTNEXTLINE(misc-no-recursion): the chain is bounded
static bool measure(struct grammar *grammar, struct grammar_node *node, unsigned depth)
{
	unsigned step = node->kind == CHOICE || node->kind == REPETITION;
	uint64_t alternatives = node->kind == SEQUENCE, chain = 0;

	if (node->visit == MEASURED)
		return true;
	if (!check_expansion(grammar, node, depth, 0))
		return false;
	if (node->visit == OPEN)
		return fail(grammar->error, "has left recursion");
	node->visit = OPEN;
	node->nullable |= node->kind == SEQUENCE;
	for (uint32_t i = node->child; i != NO_NODE; i = grammar->nodes[i].next) {
		struct grammar_node *child = &grammar->nodes[i];

		if (!measure(grammar, child, depth + step))
			return false;
		chain = MAX(chain, child->chain);
		alternatives += child->alternatives;
		if (node->kind == REPETITION)
			alternatives = (alternatives + 1) * (child->nullable ? node->copies : 1);
		node->nullable = child->nullable || (node->nullable && node->kind != SEQUENCE);
		if (node->kind == SEQUENCE && !child->nullable)
			break;
	}
	node->visit = MEASURED;
	node->chain = (uint32_t)chain + step;
	node->alternatives = (uint32_t)alternatives;
	return check_expansion(grammar, node, node->chain, alternatives);
}

bool grammar_check(struct span text, struct grammar_report *report, struct error *error)
{
	struct grammar grammar = {.text = text,
	                          .count = 1,
	                          .rules = json_object(),
	                          .symbols = text.size,
	                          .error = error};
	bool valid = check_symbols(&grammar);

	skip_space(&grammar);
	while (valid && grammar.at < text.size)
		valid = parse_rule(&grammar);
	valid = valid && link_references(&grammar);
	for (uint32_t i = 1; valid && i < grammar.count; i++)
		valid = measure(&grammar, &grammar.nodes[i], 0);
	*report = (struct grammar_report){grammar.symbols, grammar.at};
	json_decref(grammar.rules);
	free(grammar.nodes);
	return valid;
}

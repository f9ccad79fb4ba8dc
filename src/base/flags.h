/* Command lines, declared as tables and parsed into structs. */
#pragma once

#include "base/error.h"

#include <stdio.h>

#define FLAGS_MAX 96     /* of one command */
#define FLAG_LIST_MAX 64 /* unless the flag has a max of its own */
#define FLAG_LIST_ROOM 1024
#define FLAG_ALL (UINT64_MAX - 1)

struct flag_list {
	const char *items[FLAG_LIST_ROOM];
	size_t count;
};

/* The comment names the type of the field. */
enum flag_kind {
	FLAG_SWITCH,   /* bool */
	FLAG_TEXT,     /* const char *, NULL when not given */
	FLAG_LIST,     /* struct flag_list */
	FLAG_COUNT,    /* uint64_t */
	FLAG_SIZE,     /* uint64_t */
	FLAG_DURATION, /* kvy_duration */
};

struct flag {
	const char *name; /* NULL ends a table */
	enum flag_kind kind;
	size_t offset;
	const char *help;
	const char *fallback; /* parsed like a given value */
	uint64_t min, max; /* of a count or a size; a max of 0 is no bound. A list has a max only */
	const char *variable; /* read when the flag is not given */
	const char *second_variable;
	unsigned roles; /* which commands take it; 0 for all that use the table */
	bool strict;    /* a duration in Go's syntax only */
	bool once;      /* users may take it for a list, so a second value is an error */
	bool takes_all; /* a count that may be the word "all", which gives FLAG_ALL */
	char letter;    /* its short form, as in -f */
};

/* A table, and the struct that receives its values. */
struct flag_set {
	const struct flag *table;
	void *values;
};

/*
 * Fills the sets from argv, the environment and the fallbacks, in that order of precedence, and
 * moves the operands to argv[*first_operand...]. Texts are trimmed in place and not copied. Of
 * two flags with one name, the earlier set's is read. Scripts override flags on purpose, so of two
 * values the last counts, with a warning, unless the flag is a list or is marked `once`.
 */
bool flags_parse(const struct flag_set *sets, size_t count, unsigned roles, int argc, char **argv,
                 int *first_operand, struct error *error);
/* Parses one value into the flag's field of values. The text is neither trimmed nor copied. */
bool flag_store(const struct flag *flag, void *values, const char *text, struct error *error);
bool flag_applies(const struct flag *flag, unsigned roles);
const char *flag_placeholder(const struct flag *flag); /* as " SIZE", or empty */
void flag_print_help(const struct flag *flag, FILE *out);
/* Sets the variable of each flag with a role in roles to its value, for child processes. */
void flags_export(const struct flag *table, unsigned roles, const void *values);

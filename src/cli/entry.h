/*
 * An entry is a tenant or a model in the words of its `add` command: an object with "name", a
 * model's "path", and a member for each flag. Counts are integers, switches booleans, repeatable
 * flags lists of strings, and the rest strings.
 */
#pragma once

#include "cli/command.h"

struct entry_kind {
	const char *word;    /* "tenant" */
	const char *section; /* "tenants", in a file and in the admin API's routes */
	const struct command *add;
	json_t *(*make_input)(const struct invocation *call, struct error *error);
};

extern const struct entry_kind tenant_entries, model_entries;

/* What `tenant add` and `model add` post, or NULL. */
json_t *tenant_input(const struct invocation *call, struct error *error);
json_t *model_input(const struct invocation *call, struct error *error);

/* A definition has the form of those inputs. */
json_t *entry_from_definition(const struct entry_kind *kind, const json_t *definition);
/* As the command would, so relative paths start at the working directory. NULL for a bad entry. */
json_t *entry_to_input(const struct entry_kind *kind, const json_t *entry, struct error *error);
/* {KEY: {"from", "to"}} for each key but the name that differs. Either entry may be NULL. */
json_t *entry_compare(json_t *from, json_t *to);
/* One printable line, cut short if need be, for the caller to free. */
char *entry_show_value(const json_t *value);

const struct flag *flag_named(const struct command *command, const char *name); /* or NULL */

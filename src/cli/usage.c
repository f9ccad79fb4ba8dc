/* `kvyard usage`: requests and tokens, as a table, JSON or CSV. */
#include "base/text.h"
#include "base/words.h"
#include "cli/admin.h"
#include "download/name.h"

#include <string.h>

struct usage_options {
	const char *since, *until;
	struct flag_list by, tenant, key, model;
	bool csv;
};

#define OPTION(name) offsetof(struct usage_options, name)

static const struct flag flags[] = {
	{"since", FLAG_TEXT, OPTION(since),
         .help = "From this long ago (24h, 7d) or this date in UTC; all that is kept if unset"},
	{"until", FLAG_TEXT, OPTION(until), .help = "Up to that time, which is left out"},
	{"by", FLAG_LIST, OPTION(by), .help = "Split the rows further: by key, by hour, or both"},
	{"tenant", FLAG_LIST, OPTION(tenant), .help = "Only this one tenant"},
	{"key", FLAG_LIST, OPTION(key), .help = "Only keys of this one name"},
	{"model", FLAG_LIST, OPTION(model), .help = "Only this one model"},
	{"csv", FLAG_SWITCH, OPTION(csv), .help = "Print CSV"},
	{0},
};

static const struct usage_column {
	const char *name, *heading;
	bool is_optional; /* it is there if --by names it */
} columns[] = {
	{"hour", "HOUR", true},
	{"tenant", "TENANT", false},
	{"key", "KEY", true},
	{"model", "MODEL", false},
	{"requests", "REQUESTS", false},
	{"prompt_tokens", "PROMPT TOKENS", false},
	{"cached_tokens", "CACHED TOKENS", false},
	{"completion_tokens", "COMPLETION TOKENS", false},
};

static void put_parameter(FILE *out, const char *name, const char *value)
{
	char *escaped = url_escape(value ? value : "", "");

	fprintf(out, "%s=%s&", name, escaped);
	free(escaped);
}

/* An empty one, as from a shell variable that is not set, must not select everybody's usage. */
static bool put_filter(FILE *out, const char *name, const struct flag_list *values,
                       struct error *error)
{
	if (values->count > 1 || (values->count == 1 && !*values->items[0]))
		return fail(error, "--%s takes one name, and may be given once", name);
	put_parameter(out, name, values->count ? values->items[0] : NULL);
	return true;
}

static json_t *ask(const struct invocation *call, const char *by, struct error *error)
{
	const struct usage_options *options = call->options;
	char *path;
	size_t size;
	FILE *out = open_memstream(&path, &size);

	fputs("usage?", out);
	put_parameter(out, "since", options->since);
	put_parameter(out, "until", options->until);
	put_parameter(out, "by", by);
	bool valid = put_filter(out, "tenant", &options->tenant, error) &&
	             put_filter(out, "key", &options->key, error) &&
	             put_filter(out, "model", &options->model, error);
	fclose(out);
	json_t *rows = valid ? admin_ask(call, path, NULL, NULL, error) : NULL;

	free(path);
	return rows;
}

/* A spreadsheet would run a cell that starts with one of these, unless an apostrophe precedes. */
static bool starts_formula(const char *text)
{
	static const char *const starts[] = {"=", "+", "-", "@", "'", "＝", "＋", "－", "＠"};

	for (size_t i = 0; i < COUNT_OF(starts); i++)
		if (strncmp(text, starts[i], strlen(starts[i])) == 0)
			return true;
	return false;
}

/* Semicolons are quoted too, since some spreadsheets split at them. */
static json_t *csv_cell(const char *text)
{
	bool needs_quotes = strpbrk(text, "\",;") != NULL;
	char *cell = xmalloc(2 * strlen(text) + sizeof("\"'\""));
	char *end = stpcpy(stpcpy(cell, needs_quotes ? "\"" : ""), starts_formula(text) ? "'" : "");

	for (; *text; text++) {
		if (*text == '"')
			*end++ = '"';
		*end++ = *text;
	}
	stpcpy(end, needs_quotes ? "\"" : "");
	json_t *json = json_string(cell);

	free(cell);
	return json;
}

static json_t *cell_of(const json_t *row, const struct usage_column *column, bool csv)
{
	const json_t *value = json_object_get(row, column->name);

	if (!row)
		return json_string(csv ? column->name : column->heading);
	if (json_is_integer(value))
		return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
	char *text = xstrdup(text_of(row, column->name));

	text_make_printable(text);
	json_t *cell = csv ? csv_cell(text) : json_string(text);
	free(text);
	return cell;
}

/* The headings for NULL. */
static json_t *cells_of(const json_t *row, const char *by, bool csv)
{
	json_t *cells = json_array();

	for (size_t i = 0; i < COUNT_OF(columns); i++)
		if (!columns[i].is_optional || strcasestr(by, columns[i].name))
			json_array_append_new(cells, cell_of(row, &columns[i], csv));
	return cells;
}

static void print_csv(json_t *table)
{
	json_t *cells, *cell;
	size_t y, x;

	json_array_foreach (table, y, cells)
		json_array_foreach (cells, x, cell)
			printf("%s%c", json_string_value(cell),
			       x + 1 < json_array_size(cells) ? ',' : '\n');
	json_decref(table);
}

static void print_rows(const json_t *rows, const char *by, bool csv)
{
	json_t *table = json_pack("[o]", cells_of(NULL, by, csv));

	for (size_t i = 0; i < json_array_size(rows); i++)
		json_array_append_new(table, cells_of(json_array_get(rows, i), by, csv));
	if (csv)
		print_csv(table);
	else
		print_table(table);
}

static bool run(struct invocation *call, struct error *error)
{
	const struct usage_options *options = call->options;

	if (call->json && options->csv)
		return fail(error, "give --json or --csv, not both");
	char *by = words_join((char *const *)options->by.items, options->by.count, ",");
	json_t *rows = ask(call, by, error);
	bool answered = rows != NULL;

	if (rows && call->json)
		cli_print_json(json_incref(rows));
	else if (rows)
		print_rows(rows, by, options->csv);
	json_decref(rows);
	free(by);
	return answered;
}

const struct command command_usage = {
	.name = "usage",
	.summary = "Show the requests and tokens of each tenant and model",
	.example = "kvyard usage --since 24h\n"
		   "kvyard usage --since 2026-11-01 --until 2026-12-01 --by key --csv",
	.roles = ROLE_ADMIN,
	.flags = flags,
	.options_size = sizeof(struct usage_options),
	.run = run,
};

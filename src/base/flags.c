#include "base/flags.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/units.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <string.h>

#define FIRST_CODE 256 /* getopt's own results lie below */

struct binding {
	const struct flag *flag;
	void *field;
	const char *given; /* the latest value on the command line, or NULL */
};

bool flag_applies(const struct flag *flag, unsigned roles)
{
	return !flag->roles || (flag->roles & roles);
}

static bool parse_number(const struct flag *flag, const char *text, uint64_t *value,
                         struct error *error)
{
	uint64_t max = flag->max ? flag->max : UINT64_MAX;
	char *end;

	if (flag->kind == FLAG_SIZE) {
		if (!parse_size(text, value))
			return fail(error, "'%s' is not a size like 512MiB or 70GiB", text);
		if (*value < flag->min || *value > max)
			return fail(error, "%s is not between %s and %s", text,
			            format_size(flag->min).text, format_size(max).text);
		return true;
	}
	if (flag->takes_all && strcasecmp(text, "all") == 0) {
		*value = FLAG_ALL;
		return true;
	}
	errno = 0;
	*value = strtoull(text, &end, 10);
	if (end == text || *end || *text == '-' || errno || *value < flag->min || *value > max)
		return fail(error, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64 "%s",
		            text, flag->min, max, flag->takes_all ? ", or all" : "");
	return true;
}

/* The text is empty for the flag itself. */
static bool parse_switch(const char *text, bool *value, struct error *error)
{
	static const char *const words[] = {"",  "1",     "true", "yes", "on",
	                                    "0", "false", "no",   "off"};

	for (size_t i = 0; i < COUNT_OF(words); i++) {
		*value = i < 5;
		if (strcasecmp(text, words[i]) == 0)
			return true;
	}
	return fail(error, "'%s' is neither true nor false", text);
}

static bool store(const struct binding *binding, const char *text, struct error *error)
{
	struct flag_list *list = binding->field;

	switch (binding->flag->kind) {
	case FLAG_SWITCH:
		return parse_switch(text, binding->field, error);
	case FLAG_TEXT:
		*(const char **)binding->field = text;
		return true;
	case FLAG_LIST:
		if (list->count == (binding->flag->max ? binding->flag->max : FLAG_LIST_MAX))
			return fail(error, "given more than %zu times", list->count);
		list->items[list->count++] = text;
		return true;
	case FLAG_DURATION:
		text = *text ? text : "0";
		return (binding->flag->strict ? parse_duration(text, binding->field)
		                              : parse_loose_duration(text, binding->field)) ||
		       fail(error, "'%s' is not a duration like 90s, 45m or 1h30m", text);
	default:
		return parse_number(binding->flag, text, binding->field, error);
	}
}

bool flag_store(const struct flag *flag, void *values, const char *text, struct error *error)
{
	return store(&(struct binding){flag, (char *)values + flag->offset, NULL}, text, error);
}

static bool store_default(const struct binding *binding, struct error *error)
{
	const struct flag *flag = binding->flag;
	const char *variables[] = {flag->variable, flag->second_variable};

	for (size_t i = 0; i < COUNT_OF(variables); i++) {
		char *text = variables[i] ? getenv(variables[i]) : NULL;

		if (text && *(text = text_trim(text)))
			return store(binding, text, error) ||
			       fail_within(error, "%s", variables[i]);
	}
	return !flag->fallback || store(binding, flag->fallback, error);
}

/* The value is not repeated, since it may be a key. */
static bool refuse_option(const struct option *options, const char *argument, struct error *error)
{
	char *name = xformat("%.*s", (int)strcspn(argument + 2, "="), argument + 2);
	struct spelling spelling = {.typed = name};

	for (const struct option *option = options; option->name; option++)
		spelling_offer(&spelling, option->name);
	if (optopt >= FIRST_CODE)
		error_format(error, "--%s takes no value", name);
	else if (spelling.meant)
		error_format(error, "unknown option --%s; did you mean --%s?", name,
		             spelling.meant);
	else
		error_format(error, "unknown option --%s; see --help", name);
	free(name);
	return false;
}

static int code_of(const struct option *options, const char *name)
{
	for (; options->name; options++)
		if (strcmp(options->name, name) == 0)
			return options->val;
	return '?';
}

/* Neither value is repeated, since it may be a key. */
static bool check_repetition(const struct binding *binding, const char *text, struct error *error)
{
	const struct flag *flag = binding->flag;

	if (!binding->given || flag->kind == FLAG_LIST || strcmp(binding->given, text) == 0)
		return true;
	if (flag->once)
		return fail(error, "--%s is given twice, and takes one value", flag->name);
	fprintf(stderr, "kvyard: warning: --%s is given twice, and only the last counts\n",
	        flag->name);
	return true;
}

static bool read_arguments(struct binding *bindings, const struct option *options, int argc,
                           char **argv, struct error *error)
{
	char letters[2 * FLAGS_MAX + 2] = ":";

	for (size_t i = 0; options[i].name; i++)
		if (bindings[i].flag->letter)
			sprintf(strchr(letters, '\0'), "%c%s", bindings[i].flag->letter,
			        options[i].has_arg ? ":" : "");
	optind = 0;
	opterr = 0;
	for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
		for (size_t i = 0; options[i].name; i++)
			if (code == bindings[i].flag->letter)
				code = options[i].val;
		if (code == '?' && optopt == 'h')
			code = code_of(options, "help");
		if (code == ':')
			return fail(error, "%s needs a value", argv[optind - 1]);
		if (code < FIRST_CODE && optopt > 0 && optopt < FIRST_CODE)
			return fail(error, "unknown option -%c; see --help", optopt);
		if (code < FIRST_CODE)
			return refuse_option(options, argv[optind - 1], error);

		struct binding *binding = &bindings[code - FIRST_CODE];
		const char *text = "";
		assert(binding->flag);
		/* A list's items may be any string, so they keep their spaces. */
		if (optarg)
			text = binding->flag->kind == FLAG_LIST ? optarg : text_trim(optarg);
		if (!check_repetition(binding, text, error))
			return false;
		binding->given = text;
		if (!store(binding, text, error))
			return fail_within(error, "--%s", binding->flag->name);
	}
	return true;
}

bool flags_parse(const struct flag_set *sets, size_t count, unsigned roles, int argc, char **argv,
                 int *first_operand, struct error *error)
{
	struct binding bindings[FLAGS_MAX] = {0};
	struct option options[FLAGS_MAX + 1] = {0};
	int bound = 0;

	for (const struct flag_set *set = sets; set < sets + count; set++) {
		for (const struct flag *flag = set->table; flag && flag->name; flag++) {
			if (!flag_applies(flag, roles))
				continue;
			assert(bound < FLAGS_MAX);
			bindings[bound] =
				(struct binding){flag, (char *)set->values + flag->offset, NULL};
			options[bound] = (struct option){flag->name, flag->kind != FLAG_SWITCH,
			                                 NULL, FIRST_CODE + bound};
			bound++;
		}
	}
	if (!read_arguments(bindings, options, argc, argv, error))
		return false;
	*first_operand = optind;
	for (int i = 0; i < bound; i++)
		if (!bindings[i].given && !store_default(&bindings[i], error))
			return false;
	return true;
}

const char *flag_placeholder(const struct flag *flag)
{
	static const char *const placeholders[] = {
		[FLAG_SWITCH] = "",  [FLAG_TEXT] = " TEXT", [FLAG_LIST] = " TEXT (repeatable)",
		[FLAG_COUNT] = " N", [FLAG_SIZE] = " SIZE", [FLAG_DURATION] = " DURATION",
	};

	return placeholders[flag->kind];
}

void flag_print_help(const struct flag *flag, FILE *out)
{
	fprintf(out, "  --%s%s", flag->name, flag_placeholder(flag));
	if (flag->letter)
		fprintf(out, ", -%c%s", flag->letter, flag_placeholder(flag));
	if (flag->variable)
		fprintf(out, "  [%s]", flag->variable);
	fprintf(out, "\n      %s", flag->help);
	if (flag->fallback)
		fprintf(out, " (default %s)", flag->fallback);
	fputc('\n', out);
}

void flags_export(const struct flag *table, unsigned roles, const void *values)
{
	for (const struct flag *flag = table; flag->name; flag++) {
		const void *field = (const char *)values + flag->offset;
		char *text = NULL;

		if (!flag->variable || !flag_applies(flag, roles))
			continue;
		if (flag->kind == FLAG_TEXT && *(const char *const *)field)
			text = xstrdup(*(const char *const *)field);
		else if (flag->kind == FLAG_SWITCH)
			text = xstrdup(*(const bool *)field ? "1" : "0");
		else if (flag->kind == FLAG_DURATION)
			text = xformat("%" PRId64 "ns", *(const int64_t *)field);
		else if (flag->kind == FLAG_COUNT || flag->kind == FLAG_SIZE)
			text = xformat("%" PRIu64, *(const uint64_t *)field);
		if (text)
			setenv(flag->variable, text, 1);
		free(text);
	}
}

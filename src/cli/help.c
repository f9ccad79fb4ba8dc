#include "cli/help.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/words.h"

#include <string.h>
#include <unistd.h>

#define PREFIX "KVYARD_"

/* Engines and the Python package read these. */
static const char *const client_variables[] = {"KVYARD_BLOCKS_URL",   "KVYARD_CONNECTOR",
                                               "KVYARD_MODEL_PATH",   "KVYARD_MODEL_REVISION",
                                               "KVYARD_PAGED_KERNEL", "KVYARD_REPORT_MARK"};

static bool is_in(const struct command *command, const char *group)
{
	size_t length = strlen(group);

	return strncmp(command->name, group, length) == 0 && command->name[length] == ' ';
}

bool help_is_group(const char *word)
{
	for (const struct command *const *command = commands; *command; command++)
		if (is_in(*command, word))
			return true;
	return false;
}

void help_list_commands(const char *group, FILE *out)
{
	fputs("Usage: kvyard COMMAND [OPTIONS]\n\n", out);
	for (const struct command *const *command = commands; *command; command++)
		if (!group || is_in(*command, group))
			fprintf(out, "  %-15s %s\n", (*command)->name, (*command)->summary);
	fputs("\nSee `kvyard COMMAND --help`.\n", out);
}

void help_explain(const struct command *command)
{
	const struct flag *flags[FLAGS_MAX + 1];

	printf("Usage: kvyard %s %s%s[OPTIONS]\n%s.\n\nOptions:\n", command->name,
	       command->operands ? command->operands : "", command->operands ? " " : "",
	       command->summary);
	for (const struct flag **flag = command_flags(command, flags); *flag; flag++)
		flag_print_help(*flag, stdout);
	printf("\nExample%s:\n  ", strchr(command->example, '\n') ? "s" : "");
	for (const char *at = command->example; *at; at++)
		fputs(*at == '\n' ? "\n  " : (char[]){*at, '\0'}, stdout);
	putchar('\n');
}

/* Without the words that other tools have for the same thing. */
static const char *usual_verb(const char *verb)
{
	static const char *const synonyms[][2] = {
		{"list", "ls"}, {"remove", "rm"}, {"delete", "rm"}, {"create", "add"}};

	for (size_t i = 0; i < COUNT_OF(synonyms); i++)
		if (strcasecmp(verb, synonyms[i][0]) == 0)
			return synonyms[i][1];
	return verb;
}

void help_correct(const char *first, const char *second)
{
	char *both = xformat("%s %s", first, usual_verb(second ? second : "ls"));
	char *typed = xformat("%.60s%s%.60s", first, second ? " " : "", second ? second : "");
	struct spelling one = {.typed = first}, two = {.typed = both};
	bool group = help_is_group(first);

	for (const struct command *const *command = commands; *command; command++)
		spelling_offer(strchr((*command)->name, ' ') ? &two : &one, (*command)->name);
	const char *meant = one.meant && !group && (!two.meant || one.distance <= two.distance)
	                            ? one.meant
	                            : two.meant;
	text_make_printable(typed);
	fprintf(stderr, "kvyard: there is no command '%s'", typed);
	if (meant) {
		fprintf(stderr, "; did you mean `kvyard %s`?\n", meant);
	} else {
		fputs("\n\n", stderr);
		help_list_commands(group ? first : NULL, stderr);
	}
	free(typed);
	free(both);
}

static void offer_variables(struct spelling *spelling, const struct flag *table)
{
	for (; table && table->name; table++)
		if (table->variable)
			spelling_offer(spelling, table->variable + strlen(PREFIX));
}

static void check_variable(char *name)
{
	struct spelling spelling = {.typed = name + strlen(PREFIX)};

	offer_variables(&spelling, settings_table);
	for (const struct command *const *command = commands; *command; command++)
		offer_variables(&spelling, (*command)->flags);
	for (size_t i = 0; i < COUNT_OF(client_variables); i++)
		spelling_offer(&spelling, client_variables[i] + strlen(PREFIX));
	if (spelling.meant && strcmp(spelling.meant, spelling.typed) == 0)
		return;
	unsetenv(name);
	text_make_printable(name);
	fprintf(stderr, "kvyard: warning: %s is not a setting, and is ignored", name);
	if (spelling.meant)
		fprintf(stderr, "; did you mean " PREFIX "%s?", spelling.meant);
	fputc('\n', stderr);
}

void help_check_environment(void)
{
	struct words names = {0};

	for (char **variable = environ; *variable; variable++)
		if (strncmp(*variable, PREFIX, strlen(PREFIX)) == 0)
			words_add(&names, xformat("%.*s", (int)strcspn(*variable, "="), *variable));
	for (size_t i = 0; i < names.count; i++)
		check_variable(names.items[i]);
	words_finish(&names);
}

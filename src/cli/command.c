#include "cli/command.h"
#include "base/text.h"
#include "cli/help.h"

#include <string.h>

#define EXIT_USAGE 2

struct common_options {
	bool json;
	bool help;
};

static const struct flag common_flags[] = {
	{"json", FLAG_SWITCH, offsetof(struct common_options, json), .help = "Report in JSON"},
	{"help", FLAG_SWITCH, offsetof(struct common_options, help), .help = "Show this help"},
	{0},
};

void cli_print_json(json_t *json)
{
	json_dumpf(json, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
	putchar('\n');
	json_decref(json);
}

/* How many arguments the command's name takes up, or 0 when they do not name it. */
static int match(const struct command *command, int argc, char **argv)
{
	const char *name = command->name;

	for (int words = 1; words < argc; words++) {
		size_t length = strcspn(name, " ");

		if (strlen(argv[words]) != length || strncmp(argv[words], name, length) != 0)
			return 0;
		if (!name[length])
			return words;
		name += length + 1;
	}
	return 0;
}

static bool is_named(const struct flag *const *flags, size_t count, const char *name)
{
	for (size_t i = 0; i < count; i++)
		if (strcmp(flags[i]->name, name) == 0)
			return true;
	return false;
}

const struct flag **command_flags(const struct command *command, const struct flag **flags)
{
	const struct flag *tables[] = {command->flags, settings_table, common_flags};
	size_t count = 0;

	for (size_t i = 0; i < COUNT_OF(tables); i++)
		for (const struct flag *flag = tables[i]; flag && flag->name; flag++)
			if (flag_applies(flag, command->roles) && count < FLAGS_MAX &&
			    !is_named(flags, count, flag->name))
				flags[count++] = flag;
	flags[count] = NULL;
	return flags;
}

static int invoke(const struct command *command, struct invocation *call, int argc, char **argv,
                  struct error *error)
{
	struct common_options common = {0};
	const struct flag_set sets[] = {
		{common_flags, &common},
		{command->flags, call->options},
		{settings_table, &call->settings},
	};
	int first = 0;
	bool parsed = flags_parse(sets, COUNT_OF(sets), command->roles, argc, argv, &first, error);

	if (common.help) {
		help_explain(command);
		return EXIT_SUCCESS;
	}
	if (!parsed)
		return EXIT_USAGE;
	call->json = common.json;
	call->operands = argv + first;
	call->operand_count = argc - first;
	if (call->operand_count < command->min_operands ||
	    call->operand_count > command->max_operands) {
		error_format(error, "expected %s, as in: %.*s",
		             command->operands ? command->operands : "only options",
		             (int)strcspn(command->example, "\n"), command->example);
		return EXIT_USAGE;
	}
	return command->run(call, error) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(const struct command *command, int argc, char **argv)
{
	struct invocation call = {.options = xcalloc(1, command->options_size + 1)};
	struct error error = {""};

	if (command->initial_options)
		memcpy(call.options, command->initial_options, command->options_size);
	help_check_environment();
	int status = invoke(command, &call, argc, argv, &error);
	free(call.options);
	if (fflush(stdout) != 0 && status == EXIT_SUCCESS) {
		error_format(&error, "cannot write the output: %m");
		status = EXIT_FAILURE;
	}
	if (status != EXIT_SUCCESS) {
		text_make_printable(error.message);
		fprintf(stderr, "kvyard %s: %s\n", command->name, error.message);
	}
	return status;
}

static bool asks_for_help(const char *word)
{
	return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

int cli_main(int argc, char **argv)
{
	bool helping = argc > 1 && asks_for_help(argv[1]);

	argc -= helping;
	argv += helping;
	if (argc < 2) {
		help_list_commands(NULL, helping ? stdout : stderr);
		return helping ? EXIT_SUCCESS : EXIT_USAGE;
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("kvyard " KVYARD_VERSION);
		return EXIT_SUCCESS;
	}
	for (const struct command *const *command = commands; *command; command++) {
		int words = match(*command, argc, argv);

		if (words && !helping)
			return run(*command, argc - words, argv + words);
		if (words) {
			help_explain(*command);
			return EXIT_SUCCESS;
		}
	}
	char pair[64];
	snprintf(pair, sizeof(pair), "%s %s", argv[1], argc > 2 ? argv[2] : "");
	int next = help_is_group(pair) ? 3 : 2;
	const char *group = next == 3 ? pair : argv[1];
	if (help_is_group(group) && (argc == next || asks_for_help(argv[next]))) {
		helping |= argc > next;
		help_list_commands(group, helping ? stdout : stderr);
		return helping ? EXIT_SUCCESS : EXIT_USAGE;
	}
	help_correct(group, argc > next && *argv[next] != '-' ? argv[next] : NULL);
	return EXIT_USAGE;
}

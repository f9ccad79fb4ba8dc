#include "cli/command.h"
#include "base/text.h"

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
	size_t first = strcspn(command->name, " ");

	if (strlen(argv[1]) != first || strncmp(argv[1], command->name, first) != 0)
		return 0;
	if (!command->name[first])
		return 1;
	return argc > 2 && strcmp(argv[2], command->name + first + 1) == 0 ? 2 : 0;
}

static void list_commands(FILE *out)
{
	fputs("Usage: kvyard COMMAND [OPTIONS]\n\n", out);
	for (const struct command *const *command = commands; *command; command++)
		fprintf(out, "  %-15s %s\n", (*command)->name, (*command)->summary);
	fputs("\nSee `kvyard COMMAND --help`.\n", out);
}

static void explain(const struct command *command)
{
	printf("Usage: kvyard %s %s%s[OPTIONS]\n%s.\n\nOptions:\n", command->name,
	       command->operands ? command->operands : "", command->operands ? " " : "",
	       command->summary);
	flags_print_help(command->flags, NULL, 0, stdout);
	flags_print_help(settings_table, command->flags, command->roles, stdout);
	flags_print_help(common_flags, NULL, 0, stdout);
	printf("\nExample:\n  %s\n", command->example);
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
		explain(command);
		return EXIT_SUCCESS;
	}
	if (!parsed)
		return EXIT_USAGE;
	call->json = common.json;
	call->operands = argv + first;
	call->operand_count = argc - first;
	if (call->operand_count < command->min_operands ||
	    call->operand_count > command->max_operands) {
		error_format(error, "expected %s, as in: %s",
		             command->operands ? command->operands : "only options",
		             command->example);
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

int cli_main(int argc, char **argv)
{
	if (argc < 2) {
		list_commands(stderr);
		return EXIT_USAGE;
	}
	if (strcmp(argv[1], "--version") == 0) {
		puts("kvyard " KVYARD_VERSION);
		return EXIT_SUCCESS;
	}
	for (const struct command *const *command = commands; *command; command++) {
		int words = match(*command, argc, argv);

		if (words)
			return run(*command, argc - words, argv + words);
	}
	const char *last = argv[argc - 1];
	if (strcmp(last, "--help") == 0 || strcmp(last, "-h") == 0 || strcmp(last, "help") == 0) {
		list_commands(stdout);
		return EXIT_SUCCESS;
	}
	fprintf(stderr, "kvyard: there is no command '%s%s%s'\n\n", argv[1], argc > 2 ? " " : "",
	        argc > 2 ? argv[2] : "");
	list_commands(stderr);
	return EXIT_USAGE;
}

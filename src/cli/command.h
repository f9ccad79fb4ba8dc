/* A kvyard command. Each lives in the file of its group and is listed in commands.c. */
#pragma once

#include "base/settings.h"

#include <jansson.h>

#define ANY_NUMBER 4096

struct invocation {
	struct settings settings;
	void *options; /* the struct that the command's flags describe */
	char **operands;
	int operand_count;
	bool json;
};

struct command {
	const char *name; /* one to three words */
	const char *operands;
	int min_operands, max_operands;
	const char *summary;
	const char *example; /* one a line; every command has one */
	unsigned roles;      /* which settings it takes */
	const struct flag *flags;
	size_t options_size;
	const void *initial_options; /* NULL for zeroes */
	bool (*run)(struct invocation *call, struct error *error);
};

/* Runs the command that argv names, and returns the exit status. */
int cli_main(int argc, char **argv);
/* Fills flags[FLAGS_MAX + 1] with all that the command takes, up to a NULL, and returns it. */
const struct flag **command_flags(const struct command *command, const struct flag **flags);
/* One line on stdout. Takes over json. */
void cli_print_json(json_t *json);

extern const struct command *const commands[]; /* up to a NULL */

#include "cli/command.h"

/* In the order of the help. */
#define COMMANDS(X) X(budget) X(bench_trace)

#define DECLARE(name) extern const struct command command_##name;
#define LIST(name) &command_##name,

COMMANDS(DECLARE)

const struct command *const commands[] = {COMMANDS(LIST) NULL};

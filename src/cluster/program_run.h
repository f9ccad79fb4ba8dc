/* Runs a program to its end, to read what it says of itself. */
#pragma once

#include "base/words.h"

struct program_run {
	struct words lines; /* the first 256 of its output, for the caller to finish */
	bool succeeded;
	struct error how; /* as "it exited with status 1: its last line" */
};

/* Blocks for a minute at most. It takes SIGCHLD, so no other loop may be handling signals. */
struct program_run program_run(char *program, char *flag);

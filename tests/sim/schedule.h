/* One seed's run: a cluster is set up, goes through a storm, settles, and is emptied. */
#pragma once

#include "base/digest.h"

#define EXIT_CHECK_FAILED 3

/* Once in a process. Exits when a check fails. */
void schedule_run(uint64_t seed);

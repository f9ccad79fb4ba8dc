/* In place of src/loop/loop.c. The scheduler runs every loop, so nothing may call loop_run(). */
#pragma once

#include "scheduler.h"

struct loop {
	struct sim_host *host;
	struct sim_event stopped; /* follows loop_stop(); its task is the owner's to set */
	size_t timers;
};

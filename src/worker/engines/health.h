/* Judges a ready engine by its answers to probes, its replies and its CPU time. Free of I/O. */
#pragma once

#include "base/clock.h"

#include "control.pb-c.h"

#include <stdbool.h>

#define HEALTH_PERIOD SECOND
/* Counted in checks, so that a worker which was itself paused blames no engine. */
#define HEALTH_MISSED_CHECKS 3

/* Counts the checks in a row at which an engine showed no progress. Starts zeroed. */
struct idle_counter {
	unsigned checks;
	bool sampled;
	kvy_duration cpu_time;
};

/* The engine has shown progress, so its CPU time, which is dear to read, is not needed. */
void idle_counter_reset(struct idle_counter *idle);
/* It has shown none since the check `period` ago, unless by its CPU time. */
void idle_counter_add(struct idle_counter *idle, kvy_duration cpu_time, kvy_duration period);

/* unanswered is the number of checks in a row with no answer to a probe. */
Kvy__Replica__Health health_of(unsigned unanswered, const struct idle_counter *idle);
/* Whether this status, from a ready engine's probe, is a sign of health. */
bool health_accepts(unsigned status);
/* Whether a line of the engine's output only records a probe of this path that succeeded. */
bool health_is_probe_line(const char *line, const char *path);

/* The time between the signal to stop and stopping. */
#pragma once

#include "loop/loop.h"

/* Runs the loop until count() is 0, the patience runs out, or something else stops it. */
void loop_drain(struct loop *loop, size_t (*count)(void *context), void *context,
                kvy_duration patience);
/* The same in silence. False when something else stopped the loop. */
bool loop_run_until_none(struct loop *loop, size_t (*count)(void *context), void *context,
                         kvy_duration patience);

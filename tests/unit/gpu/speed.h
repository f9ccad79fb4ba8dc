/* The benchmarks of kvyard-gpu-check. */
#pragma once

#include "base/clock.h"

#include <stdbool.h>
#include <stddef.h>

/* Moves the row's bytes and waits for them. It should touch other memory on each turn. */
typedef void contender(size_t turn, size_t size);

/* Prints the medians of alternating turns, by the host's clock. A target of 0 is none. */
void race(const char *measure, size_t size, contender *ours, contender *peer, double target);

void measure_copies(void);
void measure_calls(bool has_vram);

/*
 * All of a schedule's randomness. The world draws from one sequence and the hosts from another, so
 * a change to the product leaves a seed most of its faults and commands.
 */
#pragma once

#include "base/clock.h"

#include <stdbool.h>
#include <stddef.h>

void chance_seed(uint64_t seed);
uint64_t chance_bits(void);
size_t chance_below(size_t bound);
bool chance_percent(unsigned percent);
/* Both ends included. */
kvy_duration chance_between(kvy_duration least, kvy_duration most);

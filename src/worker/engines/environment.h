#pragma once

#include "worker/engines/launch.h"

/* What an engine needs of the worker's environment, then its GPUs, then the model's own. */
void environment_build(struct words *environment, const struct launch_order *order);

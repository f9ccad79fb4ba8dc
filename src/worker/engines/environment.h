#pragma once

#include "worker/engines/launch.h"

/* What an engine needs of the worker's environment, then its GPUs, then the model's own. */
void environment_build(struct words *environment, const struct launch_order *order);
/* Takes over a NAME=VALUE, which replaces an earlier one of that name. */
void environment_set(struct words *environment, char *assignment);
/* Sets a variable unless the model has. */
void environment_default(struct words *environment, const char *name, const char *value);

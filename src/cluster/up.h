#pragma once

#include "base/settings.h"
#include "cluster/plan.h"

/* Runs NATS, a frontend and workers as children, in settings->dir, until a signal. */
bool up_run(const struct settings *settings, size_t workers, struct error *error);

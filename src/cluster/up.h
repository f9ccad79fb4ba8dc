#pragma once

#include "base/settings.h"

#define UP_MAX_WORKERS 64

/* Runs NATS, a frontend and workers as children, in settings->dir, until a signal. */
bool up_run(const struct settings *settings, size_t workers, struct error *error);

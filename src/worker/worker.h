#pragma once

#include "base/settings.h"
#include "bus/bus.h"

/* Serves until a signal. */
bool worker_run(const struct settings *settings, const struct bus_login *login, const char *name,
                struct error *error);

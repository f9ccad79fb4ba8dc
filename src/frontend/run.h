#pragma once

#include "base/settings.h"
#include "bus/bus.h"

/* Serves until a signal. Needs dir and admin_key among the settings. */
bool frontend_run(const struct settings *settings, const struct bus_login *login,
                  struct error *error);

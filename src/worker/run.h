/* The process of `kvyard worker`: its directory, certificate, signals and own /metrics. */
#pragma once

#include "base/settings.h"
#include "trust/join.h"

/* Serves until a signal. */
bool worker_run(struct settings *settings, const struct join *join, struct error *error);

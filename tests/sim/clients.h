/* Tenants who ask any frontend for completions, and check what comes back. */
#pragma once

#include "base/error.h"

void clients_start(void);
void clients_stop(void);
/* One request to each frontend from each tenant, for each model that a sound engine can give it. */
void clients_probe(void);
/* False, with the oldest, while a request is under way. */
bool clients_are_done(struct error *error);

/* Models and replicas as the admin API shows them. */
#pragma once

#include "frontend/control/control.h"

#include <jansson.h>

json_t *model_json(const struct control *control, const Kvy__Model *model);
/* {"node", "phase", "staged_bytes", "budget_ms", ...}; replica may be NULL. */
json_t *replica_json(const char *node, const Kvy__Replica *replica);
json_t *words_json(char *const *words, size_t count);

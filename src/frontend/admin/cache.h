/* Warm prefixes as the admin API shows them. */
#pragma once

#include "frontend/admin/operation.h"

/* With the state of each node that is to hold it. The prefix must not be void. */
json_t *warm_prefix_json(struct control *control, const Kvy__WarmPrefix *prefix);
/* Whether any node that is online can send it. */
bool warm_has_holder(const struct cluster *cluster, const Kvy__WarmPrefix *prefix);

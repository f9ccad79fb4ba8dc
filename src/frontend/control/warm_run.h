/* Carries out the copies of the warm prefixes that this frontend owns, and ends their records. */
#pragma once

#include "frontend/control/control.h"
#include "frontend/policy/warm_step.h"

struct warm_runs *warm_runs_create(struct control *control);
/* After control_stop(). */
void warm_runs_destroy(struct warm_runs *runs);
void warm_runs_reconcile(struct warm_runs *runs);
/* What this frontend has lately tried for that prefix and node, or NULL. */
const struct warm_attempts *warm_runs_attempts(const struct warm_runs *runs, uint64_t id,
                                               const struct node *node);

/* Tenants of different weights, who ask a settled cluster for more than one model can give. */
#pragma once

#include "check/check.h"

/* Adds the tenants and the model. False, with neither added, when no node could take it. */
bool backlog_set_up(void);
/* Every tenant fills its queues, and sends another request for each that ends. */
void backlog_start(void);
/* Until backlog_start(), of the model's minimum; then of its maximum. */
bool backlog_has_replicas(struct finding *finding);
/* Counts from now on. */
void backlog_measure(void);
bool backlog_is_measured(struct finding *finding);
/* Judges the shares. The clients then hang up. */
void backlog_stop(void);

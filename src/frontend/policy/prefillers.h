/* Keeps replicas loaded on the nodes of a model's prefill selector. */
#pragma once

#include "frontend/policy/actions.h"

/* How long every replica of a kind must have had more requests than slots before one is added. */
#define SATURATION_MS 2000

void prefillers_plan(const struct cluster *cluster, const Kvy__Model *model, kvy_time now,
                     struct actions *actions);
/* The node whose replica alone prefills for others that serve; or NULL. */
const struct node *prefillers_find_last(const struct cluster *cluster, const Kvy__Model *model);
/* False, with the reason, if the model serves with no prefiller and none is on its way. */
bool prefillers_check(const struct cluster *cluster, const Kvy__Model *model, kvy_time now,
                      struct error *error);

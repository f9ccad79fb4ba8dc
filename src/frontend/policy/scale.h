/* Brings the replicas in line with the models: their policies, updates and removal. */
#pragma once

#include "frontend/policy/actions.h"

void scale_plan(const struct cluster *cluster, kvy_time now, struct actions *actions);

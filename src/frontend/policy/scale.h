/* Brings the replicas in line with the models: their policies, rollovers and removal. */
#pragma once

#include "frontend/frontend.h"

void scaling_reconcile(struct frontend *frontend);

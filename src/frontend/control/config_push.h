/* Keeps each worker's table current: the tenants that it may serve, and its certificate. */
#pragma once

#include "frontend/frontend.h"

#define MAX_TENANTS 20000

/* What every worker's table must have reached. */
uint64_t tenants_revision(const struct frontend *frontend);
void tenants_push(struct frontend *frontend);

/* Finds tenants by their keys, and keeps each worker's table of them current. */
#pragma once

#include "frontend/frontend.h"

#define MAX_TENANTS 20000

const Kvy__Tenant *tenants_authenticate(struct frontend *frontend, const char *key); /* or NULL */
void tenants_push(struct frontend *frontend);
void tenants_finish(struct frontend *frontend);

/* Tenants and models as the `add` calls take them: only what was set, and no secret. */
#pragma once

#include "frontend/admin/operation.h"

json_t *tenant_definition(const Kvy__Tenant *tenant);
/* Gives each field that the input lacks its default. */
void tenant_input_add_defaults(json_t *input);
/* Its secrets read as hidden where stored, which may be NULL, has them too; and else as new. */
json_t *model_definition(const struct cluster *cluster, const Kvy__Model *model,
                         const Kvy__Model *stored);

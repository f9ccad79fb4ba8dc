/* An inference request, from its body through its wait for a replica. */
#pragma once

#include "frontend/api/api.h"

/* For any inference path. */
void infer_handle(struct api *api, struct http_request *request, const Kvy__Tenant *tenant);

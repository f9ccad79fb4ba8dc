/* An inference request, from its body to a worker and back. */
#pragma once

#include "frontend/api/api.h"

/* For any inference path. */
void infer_handle(struct api *api, struct http_request *request, const Kvy__Tenant *tenant);
/* Moves the requests whose replica has left routing. */
void infer_reconcile(struct api *api);

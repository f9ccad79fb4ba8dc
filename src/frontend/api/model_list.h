/* GET /v1/models: the names that a tenant may use, aliases included. */
#pragma once

#include "frontend/api/api.h"

#define MODEL_PATH "/v1/models/"

void model_list_serve(struct api *api, struct http_request *request, const Kvy__Tenant *tenant);
/* For a path below MODEL_PATH. */
void model_list_serve_one(struct api *api, struct http_request *request, const Kvy__Tenant *tenant);

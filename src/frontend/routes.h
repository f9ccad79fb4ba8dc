/* The frontend's HTTP routes, and who may use each. */
#pragma once

#include "frontend/api/api.h"

struct http_server *routes_serve(struct api *api, int listener, bool secure, struct error *error);

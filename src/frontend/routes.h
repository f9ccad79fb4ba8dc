/* The frontend's HTTP routes, and who may use each. */
#pragma once

#include "frontend/frontend.h"
#include "http/reply.h"

#define HEADER_NODE "X-Kvyard-Node"

struct http_server *api_start(struct frontend *frontend, int listener, bool secure,
                              struct error *error);

/* Any inference path. */
void infer_handle(struct frontend *frontend, struct http_request *request,
                  const Kvy__Tenant *tenant);

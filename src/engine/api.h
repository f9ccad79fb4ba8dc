/* The engine's HTTP server. */
#pragma once

#include "engine/model.h"
#include "loop/loop.h"

#include <kvyard/kvyard.h>

/* Takes over the listening socket. client is NULL for no cache. */
struct engine_api *api_create(struct loop *loop, int listener, const struct model *model,
                              kvy_client *client, struct error *error);
/* Drops every client. Safe on NULL. */
void api_destroy(struct engine_api *api);

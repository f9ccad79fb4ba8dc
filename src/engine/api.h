/* The engine's HTTP server. */
#pragma once

#include "engine/scheduler.h"

struct api_spec {
	const char *name; /* of the model, in replies */
	const struct model *model;
	const struct tokenizer *tokenizer;
	struct scheduler *scheduler;
};

/* Takes over the listening socket. */
struct api *api_create(struct loop *loop, int listener, const struct api_spec *spec,
                       struct error *error);
/* Drops every client. Destroy the scheduler next, which ends their jobs. Safe on NULL. */
void api_close(struct api *api);
/* Safe on NULL. */
void api_destroy(struct api *api);

/* The engine's HTTP server. */
#pragma once

#include "engine/prompt.h"
#include "loop/pool.h"

struct api_spec {
	const char *name; /* of the model, in replies */
	struct model *model;
	struct tokenizer *tokenizer;
	struct pool *decoder; /* the thread that loaded the model */
	kvy_client *client;   /* NULL for no cache */
};

/* Takes over the listening socket and, unless it fails, the decoder. */
struct api *api_create(struct loop *loop, int listener, const struct api_spec *spec,
                       struct error *error);
/* Drops every client. Safe on NULL. */
void api_destroy(struct api *api);

/* Embeddings and reranking, which pool a model's output and store nothing. The calls block. */
#pragma once

#include "engine/model.h"
#include "engine/refusal.h"

#define POOLING_MAX_INPUTS 2048

/* How many requests may be with the server at once. */
size_t pooling_concurrency(const struct model *model);
/*
 * The reply for the model's task, or NULL with a refusal. `dirty` is kept from call to call, and
 * says that the slots may still hold an earlier input.
 */
json_t *pooling_serve(const struct model *model, const json_t *body, bool *dirty,
                      struct refusal *refusal);

/* A request as one revision's worker and engine get it, be it a client's or that of `cache warm`.
 */
#pragma once

#include "frontend/api/request_body.h"
#include "frontend/state/revisions.h"

#define CHAT_PATH "/v1/chat/completions"
#define COMPLETIONS_PATH "/v1/completions"

/* path is the one that the request came to. */
bool engine_request_is_translated(const struct request_body *body, const Kvy__ModelSpec *spec,
                                  const char *path);
/* All that follows from the body, into which it points. The caller frees connector_domain. */
Kvy__InferRequest engine_request_describe(struct request_body *body, struct model_revision revision,
                                          const char *path);
/* For the caller to free. asks_usage is as in struct engine_form. */
char *engine_request_write(const struct request_body *body, const Kvy__ModelSpec *spec,
                           const char *path, bool asks_usage, size_t *size);

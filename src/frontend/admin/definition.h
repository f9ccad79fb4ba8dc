/* Reads an admin's description of a model into messages, which message_free() releases. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include "state.pb-c.h"

#include <jansson.h>

#define DEFAULT_INSTALL_MS (15 * MINUTE / MILLISECOND)
#define DEFAULT_STALL_MS (30 * MINUTE / MILLISECOND)

/* Leaves out the name, what comes from the files, and the server's tenant. NULL for bad input. */
Kvy__ModelSpec *definition_read_spec(const json_t *input, struct error *error);
/* A copy of old, which may be NULL, with the changes that input asks for. "reset" drops old. */
Kvy__Policy *definition_read_policy(const json_t *input, const Kvy__Policy *old,
                                    struct error *error);
const char *definition_default_ready_path(const Kvy__Server *server);

struct cluster;
/* The input that would give this model, secrets included, without the defaults. NULL for NULL. */
json_t *definition_json(const struct cluster *cluster, const Kvy__Model *model);

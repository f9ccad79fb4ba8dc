/* Reads an admin's description of a model into messages, which message_free() releases. */
#pragma once

#include "base/error.h"

#include "state.pb-c.h"

#include <jansson.h>

/* Leaves out the name, what comes from the files, and the server's tenant. NULL for bad input. */
Kvy__ModelSpec *definition_read_spec(const json_t *input, struct error *error);
/* A copy of old, which may be NULL, with the changes that input asks for. */
Kvy__Policy *definition_read_policy(const json_t *input, const Kvy__Policy *old,
                                    struct error *error);

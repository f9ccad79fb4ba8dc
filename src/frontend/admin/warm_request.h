/* Turns a request as a user has saved it into one that only computes its prompt. No I/O. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

#include <jansson.h>

/*
 * Changes it in place, and gives the path of the API that it is written for; or NULL. A chat that
 * does not end in the user's turn gets one, since many templates refuse it otherwise.
 */
const char *warm_request_prepare(json_t *request, const char *model, struct error *error);
/*
 * Of all of a prepared request, under a secret key. The order of its own fields does not count.
 * That of nested ones does, since a template may print them.
 */
struct digest warm_request_digest(json_t *request, const struct digest *key);

/* Lets the pages of the origins in the setting cors_origins call /v1 from a browser. */
#pragma once

#include "base/words.h"
#include "http/server.h"

/* Adds each origin as a browser sends it. setting may be NULL. */
bool cors_read_origins(struct words *origins, const char *setting, struct error *error);
/* Sets the reply's headers. True if the request was a preflight, which is then answered. */
bool cors_handle(const struct words *origins, struct http_request *request);

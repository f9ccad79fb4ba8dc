/* Answers GET /health once llama-server has answered its own, so a frozen one gets no requests. */
#pragma once

#include "engine/exchange.h"

/* Takes over the request. The exchanges must outlive the pool. */
void health_check_start(struct pool *askers, const struct exchanges *exchanges,
                        struct http_request *http);

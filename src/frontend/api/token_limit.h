/* A tenant's --tokens-per-minute, as one request meets it. */
#pragma once

#include "frontend/api/client_reply.h"
#include "frontend/policy/token_estimate.h"
#include "frontend/state/token_rates.h"

/*
 * Reserves the request's tokens, until its log ends, and sets the x-ratelimit headers. For
 * RATE_REFUSED it fills error. After the deadline it is never undecided.
 */
enum rate_result token_limit_admit(struct client_reply *reply, const Kvy__Tenant *tenant,
                                   const struct token_estimate *tokens, kvy_time deadline,
                                   struct error *error);
/* OpenAI's three headers for one kind of limit: "requests" or "tokens". */
void set_rate_headers(struct http_request *request, const char *kind, uint64_t limit,
                      uint64_t remaining, kvy_duration reset);

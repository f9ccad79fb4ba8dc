/* The frontend's side of the vLLM connector. */
#pragma once

#include "frontend/api/request_body.h"

#include "state.pb-c.h"

/* Whether the command runs `vllm serve`, perhaps through a shell or a launcher. */
bool connector_suits(const char *command);
/* Whether every command is a vLLM with no cache but its own and ours, which honour cache_salt. */
bool connector_separates_tenants(const Kvy__Server *server);
/*
 * The trust domain of a request's blocks, for the caller to free; NULL if it is to have none. No
 * client can name it, so none can plant bytes for an engine that other tenants use too.
 */
char *connector_domain(const Kvy__ModelSpec *spec, const struct digest *salt_key,
                       const struct request_body *body);

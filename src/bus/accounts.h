/*
 * Who may use NATS. The servers that kvyard configures trust JWTs under keys that all come from one
 * secret, so a member is added or revoked with no change to their files.
 */
#pragma once

#include "bus/bus.h"
#include "bus/nkey.h"
#include "records/credentials.h"

/* Above any floor: all frontends share one join file, which is never revoked. */
#define FRONTEND_EDITION INT32_MAX

/* {"publish": {"allow": [...]}, "subscribe": ...}, as configurations and JWTs take it. */
json_t *accounts_worker_rights(const char *node);
/* For the caller to free. node is NULL for a frontend, which has every right in the account. */
char *accounts_user_jwt(const char *secret, const struct nkey *user, const char *node,
                        uint64_t edition);
/* The part of a server's configuration that makes it trust the secret. */
json_t *accounts_configuration(const char *secret, const char *directory);
/*
 * Has the servers cut off and refuse exactly these public keys, and the editions below the floor.
 * Blocks for some seconds at most.
 */
bool accounts_revoke(const struct bus_login *login, const struct credentials *credentials,
                     const struct words *users, struct error *error);

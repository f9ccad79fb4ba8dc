/* Blocking calls to llama-server, from any thread. */
#pragma once

#include "base/clock.h"
#include "engine/refusal.h"

#include <jansson.h>

#define SERVER_MAX_REPLY (256 * MIB)

/* Takes over body, which is NULL for a GET. The call fails once `limit` bytes of it lie unread. */
struct server_call *server_call_start(const char *socket, const char *path, json_t *body,
                                      size_t limit);
/*
 * The next event of a stream, or a whole reply. NULL when none came within `wait`, or when the call
 * has ended. A failure, also one that the server reports, ends it and fills in the refusal.
 */
json_t *server_call_next(struct server_call *call, kvy_duration wait, struct refusal *refusal);
bool server_call_has_ended(const struct server_call *call);
/* Hangs up, which stops the server's work on it. */
void server_call_destroy(struct server_call *call);

/* A whole call. NULL with a refusal, whose code is TOO_LONG for a reply past the limit. */
json_t *server_ask_within(const char *socket, const char *path, json_t *body, size_t limit,
                          struct refusal *refusal);
json_t *server_ask(const char *socket, const char *path, json_t *body, struct refusal *refusal);

json_t *tokens_json(const int32_t *tokens, size_t count);
/* A member that is a count; 0 when it is anything else. */
size_t json_count(const json_t *object, const char *name);

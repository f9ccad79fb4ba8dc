/* Pulls chunks from chunk servers, and remembers which of them to avoid. On a loop. */
#pragma once

#include "base/settings.h"
#include "checkpoint/manifest.h"
#include "link/frame.h"
#include "loop/loop.h"

#define CHUNK_CLIENT_MAX_AVOIDED 128

/* data has been verified, and came from malloc. NULL after any failure of the chunk server. */
typedef void chunk_pulled(void *context, void *data);

/* settings say how to dial, and must outlive it. */
struct chunk_client *chunk_client_create(struct loop *loop, const struct settings *settings);
/* Every pull must have ended or been cancelled. Safe on NULL. */
void chunk_client_destroy(struct chunk_client *chunk_client);

/* Calls `done` later, within seconds. NULL, with no call, when too many are under way. */
struct chunk_pull *chunk_pull_start(struct chunk_client *chunk_client, const char *url,
                                    const struct chunk_ticket *ticket, const struct chunk *chunk,
                                    chunk_pulled *done, void *context);
void chunk_pull_cancel(struct chunk_pull *pull);

/* The chunk servers that are resting after a failure. Valid until the next turn of the loop. */
size_t chunk_client_avoided(const struct chunk_client *chunk_client,
                            char *urls[CHUNK_CLIENT_MAX_AVOIDED]);

/*
 * Offers a worker's blocks, but no Redis values, to its peers, the most valuable first. It begins
 * at once, and goes through the store again when the requests that were under way have ended.
 */
#pragma once

#include "worker/copies/host.h"

/* host must outlive it. */
struct handover *handover_create(const struct copy_host *host);
/* Call bus_stop() first. Safe on NULL. */
void handover_destroy(struct handover *handover);

/* One that is under way takes the new deadline, and goes through the store once more. */
void handover_begin(struct handover *handover, kvy_time deadline);
bool handover_is_under_way(const struct handover *handover);
/* Answers METHOD_HANDOVER. The handover goes on if the caller leaves. */
void handover_serve(struct handover *handover, struct stream *stream, const void *data,
                    size_t size);

/* The models on this worker: takes orders and requests for them, and reports on them. */
#pragma once

#include "model/room.h"
#include "worker/engines/host.h"

struct replicas *replicas_create(const struct replica_host *host, struct error *error);
/* Runs the loop while the engines stop. Call bus_stop() first. Safe on NULL. */
void replicas_destroy(struct replicas *replicas);

bool replicas_order(struct replicas *replicas, const Kvy__Order *order, const char *frontend,
                    struct error *error);
/* Answer METHOD_INFER and METHOD_LOGS. */
void replicas_serve(struct replicas *replicas, struct stream *stream, const void *data,
                    size_t size);
void replicas_send_logs(struct replicas *replicas, struct stream *stream, const void *data,
                        size_t size);

/* Fills in their part, valid until the next turn of the loop. True while one is starting. */
bool replicas_report(struct replicas *replicas, Kvy__Heartbeat *heartbeat,
                     Kvy__Replica *list[MAX_REPLICAS]);

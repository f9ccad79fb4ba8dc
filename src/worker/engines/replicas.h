/* The models on this worker: takes orders and requests for them, and reports on them. */
#pragma once

#include "worker/engines/host.h"
#include "worker/engines/orders.h"

struct replicas *replicas_create(const struct replica_host *host, struct error *error);
/* Asks every engine to exit. Each replica goes once its engine has. */
void replicas_stop(struct replicas *replicas);
size_t replicas_count(const struct replicas *replicas);
/* Kills the engines that are left. Call bus_stop() first. Safe on NULL. */
void replicas_destroy(struct replicas *replicas);

bool replicas_order(struct replicas *replicas, const Kvy__Order *order, const char *frontend,
                    struct error *error);
/* Takes the table's labels, for later loads. False if it has none, or none that are newer. */
bool replicas_take_labels(struct replicas *replicas, const Kvy__TenantTable *table);
/* Answer METHOD_INFER and METHOD_LOGS. */
void replicas_serve(struct replicas *replicas, struct stream *stream, const void *data,
                    size_t size);
void replicas_send_logs(struct replicas *replicas, struct stream *stream, const void *data,
                        size_t size);

/* Both are valid until the next turn of the loop. */
void replicas_list(struct replicas *replicas, struct replica_list *list);
/* Fills in their part, which points into list. True while one is starting. */
bool replicas_report(struct replicas *replicas, Kvy__Heartbeat *heartbeat,
                     struct replica_list *list);

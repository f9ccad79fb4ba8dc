/* A worker's own /metrics, which goes on answering when NATS and the frontends are down. */
#pragma once

#include "trust/join.h"
#include "worker/metrics.h"

/* Listens at the metrics' settings' metrics_listen. */
struct exporter *exporter_create(struct loop *loop, struct worker_metrics *metrics,
                                 const struct join *join, struct error *error);
/* Both are safe on NULL. */
void exporter_destroy(struct exporter *exporter);
bool exporter_renew(struct exporter *exporter, const char *certificate, struct error *error);

/* The warm prefixes that this worker is to hold: it protects those that fit, and reports on all. */
#pragma once

#include "metrics/samples.h"
#include "worker/directory/directory.h"
#include "worker/tenants.h"

/* Both outlive it. */
struct warm_holdings *warm_holdings_create(struct worker_directory *directory,
                                           const struct node_tenants *tenants);
/* Before the store is destroyed. Safe on NULL. */
void warm_holdings_destroy(struct warm_holdings *holdings);

/* Takes a WarmTable, unless it is stale. False if it is malformed. */
bool warm_holdings_take_table(struct warm_holdings *holdings, const void *data, size_t size);
/* Looks at the store, and protects what has arrived. The result holds until the next call. */
Kvy__WarmReport *warm_holdings_check(struct warm_holdings *holdings);
void warm_holdings_read_metrics(const struct warm_holdings *holdings, struct samples *samples);
/* Answers METHOD_CHAINS. */
void warm_holdings_send_chains(struct warm_holdings *holdings, struct stream *stream,
                               const void *data, size_t size);

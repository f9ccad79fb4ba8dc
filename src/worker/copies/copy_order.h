/* Serves METHOD_COPY: takes chains from a peer, and announces them with their prefix hashes. */
#pragma once

#include "worker/copies/host.h"

#define MAX_COPY_ORDERS 64 /* under way; more are refused */

/* host must outlive it. */
struct copy_orders *copy_orders_create(const struct copy_host *host);
/* Call bus_stop() first. Safe on NULL. */
void copy_orders_destroy(struct copy_orders *orders);

void copy_orders_serve(struct copy_orders *orders, struct stream *stream, const void *data,
                       size_t size);
/* Fills in how much it would take. */
void copy_orders_report(struct copy_orders *orders, Kvy__Heartbeat *heartbeat);
uint64_t copy_orders_second_copy_bytes(const struct copy_orders *orders);
/* For a worker that is about to stop: ends those under way, and refuses any more. */
void copy_orders_close(struct copy_orders *orders);

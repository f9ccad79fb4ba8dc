/*
 * When a frontend cuts a request short, the reply that would have had its usage never comes. This
 * asks the built-in engine what it had computed, and calls that frontend with it.
 */
#pragma once

#include "bus/bus.h"
#include "model/fair_queue.h"
#include "worker/engines/launch.h"

struct late_count_order {
	struct bus *bus;
	const char *frontend;
	uint64_t ticket; /* the frontend's */
	const struct launch *engine;
	struct http_client *http;
	uint64_t call; /* the engine's HEADER_CALL; 0 for a request that it never got */

	/* The tenant's turn there has been charged an estimate, which the count corrects. */
	struct fair_queue *queue;
	const uint8_t *tenant_id;
	uint64_t charged;
};

struct late_count;

/* It is in the list for as long as it waits for the engine. */
void late_count_start(struct late_count **list, const struct late_count_order *order);
void late_counts_cancel(struct late_count **list);

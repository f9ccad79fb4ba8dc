/* Asks the workers for their numbers, over NATS, when someone wants them. */
#pragma once

#include "frontend/control/control.h"
#include "metrics/wire.h"

struct worker_readings {
	struct samples samples;
	Kvy__Metrics *message;
};

struct worker_scrape *worker_scrape_create(void);
void worker_scrape_destroy(struct worker_scrape *scrape); /* once the bus has stopped */

/*
 * For a waiter that began at `started`. True once each worker that is online has answered a call
 * made at most max_age before that, or has had its time.
 */
bool worker_scrape_poll(struct control *control, kvy_time started, kvy_duration max_age);
/* NULL for a node that is offline, or has not answered of late. */
const struct worker_readings *worker_scrape_readings(const struct control *control,
                                                     const struct node *node);

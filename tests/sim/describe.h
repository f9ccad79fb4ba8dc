/* Records and messages in a line of the trace. */
#pragma once

#include "control.pb-c.h"
#include "fake/bucket.h"

struct description {
	char text[400];
};

struct description describe_entry(const struct stored_entry *entry);
struct description describe_order(const Kvy__Order *order);
struct description describe_replicas(const Kvy__Heartbeat *heartbeat);

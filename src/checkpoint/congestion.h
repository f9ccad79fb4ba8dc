/*
 * How many chunks a worker streams over NATS at once. They share a connection with requests and
 * heartbeats, so a lane is added only while that does not make each chunk wait longer.
 */
#pragma once

#include "base/clock.h"

#include <stdbool.h>
#include <stddef.h>

struct congestion_window {
	unsigned lanes;
	kvy_duration quickest;
	size_t load; /* the most bytes that the streams can have on the way */
};

#define CONGESTION_START ((struct congestion_window){1, INT64_MAX, 0})

/* Whether a chunk of that size may start now. If so, congestion_release() must follow. */
bool congestion_acquire(struct congestion_window *congestion, size_t size);
void congestion_release(struct congestion_window *congestion, size_t size);
/* A chunk arrived after that long. */
void congestion_sample(struct congestion_window *congestion, size_t size, kvy_duration took);
/* One was lost, so the link may be another now. */
void congestion_reset(struct congestion_window *congestion);

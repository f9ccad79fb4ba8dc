/*
 * How many chunks a worker streams over NATS at once. They share a connection with requests and
 * heartbeats, so a lane is added only while that does not make each chunk wait longer.
 */
#pragma once

#include "base/clock.h"

#include <stdbool.h>
#include <stddef.h>

struct pace {
	unsigned lanes;
	kvy_duration quickest;
	size_t load; /* the most bytes that the streams can have on the way */
};

#define PACE_START ((struct pace){1, INT64_MAX, 0})

/* Whether a chunk of that size may start now. If so, pace_leave() must follow. */
bool pace_enter(struct pace *pace, size_t size);
void pace_leave(struct pace *pace, size_t size);
/* A chunk arrived after that long. */
void pace_note(struct pace *pace, size_t size, kvy_duration took);
/* One was lost, so the link may be another now. */
void pace_forget(struct pace *pace);

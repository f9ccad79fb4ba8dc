/*
 * How many chunks a worker streams over NATS at once. They share a connection with requests and
 * heartbeats, so another is added only while that does not make each one wait longer.
 */
#pragma once

#include "base/clock.h"

struct pace {
	unsigned lanes;
	kvy_duration quickest;
};

#define PACE_START ((struct pace){1, INT64_MAX})

/* A whole chunk took that long. */
void pace_note(struct pace *pace, kvy_duration took);

/* The cold-load hold: how long one job may own a model's load on a node. It never shrinks. */
#pragma once

#include "base/clock.h"

#define HOLD_STALL_WINDOW (5 * MINUTE)

struct hold {
	kvy_time end;
	kvy_time bound; /* of the whole job */
};

enum hold_state {
	HOLD_LIVE,
	HOLD_LAPSED,  /* no progress for too long */
	HOLD_BOUNDED, /* progress or not, the job has had all its time */
};

/* override is the load timeout's, or 0. */
struct hold hold_start(kvy_time now, kvy_duration override);
/* Bytes were hashed, sent or verified. */
void hold_progress(struct hold *hold, kvy_time now);
void hold_enter_load(struct hold *hold, kvy_time now, kvy_duration budget);
enum hold_state hold_check(const struct hold *hold, kvy_time now);

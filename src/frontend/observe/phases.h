/* Where the time to a first token went. No I/O. */
#pragma once

#include "base/clock.h"

#include <stddef.h>

#define MAX_CACHE_WORD 24

enum phase {
	PHASE_QUEUE,   /* for room: on the frontend, on the worker and in the engine */
	PHASE_LOAD,    /* for a replica */
	PHASE_PULL,    /* finding cached blocks, and copying them to the engine */
	PHASE_PREFILL, /* the rest of the engine's time */
	PHASES
};

extern const char *const phase_names[PHASES];

struct phases {
	kvy_duration times[PHASES];     /* negative when not known */
	char cache[MAX_CACHE_WORD + 1]; /* the tier that hit, or why none did; or empty */
};

/* The value of Server-Timing, for the caller to free. */
char *phases_header(const struct phases *phases);

#include "model/hold.h"

#define FIRST_HOLD (25 * MINUTE)
#define JOB_BOUND (24 * HOUR)

static void extend_to(struct hold *hold, kvy_time end)
{
	if (end > hold->end)
		hold->end = end;
}

struct hold hold_start(kvy_time now, kvy_duration override)
{
	return (struct hold){now + FIRST_HOLD, clock_after(now + JOB_BOUND, override)};
}

void hold_progress(struct hold *hold, kvy_time now)
{
	extend_to(hold, now + HOLD_STALL_WINDOW);
}

/* An engine may load in silence, so the hold outlasts the worker's own deadline. */
void hold_enter_load(struct hold *hold, kvy_time now, kvy_duration budget)
{
	extend_to(hold, clock_after(now + HOLD_STALL_WINDOW, budget));
}

enum hold_state hold_check(const struct hold *hold, kvy_time now)
{
	if (now >= hold->bound)
		return HOLD_BOUNDED;
	return now >= hold->end ? HOLD_LAPSED : HOLD_LIVE;
}

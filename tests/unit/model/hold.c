#include "model/hold.h"
#include "../mentions.h"
#include "base/memory.h"
#include "model/budget.h"

#define START (1000 * HOUR)

static void assert_ends_at(const struct hold *hold, kvy_time end, enum hold_state how)
{
	cr_assert_eq(hold_check(hold, end - 1), HOLD_LIVE);
	cr_assert_eq(hold_check(hold, end), how);
}

static void trickle(struct hold *hold, kvy_time until, kvy_duration step)
{
	for (kvy_time now = START; now <= until; now += step) {
		cr_assert_eq(hold_check(hold, now), HOLD_LIVE);
		hold_progress(hold, now);
	}
}

Test(hold, starts_at_25_minutes_and_never_shrinks)
{
	struct hold hold = hold_start(START, 0);

	assert_ends_at(&hold, START + 25 * MINUTE, HOLD_LAPSED);
	hold_progress(&hold, START + MINUTE);
	hold_enter_load(&hold, START + 2 * MINUTE, SECOND);
	assert_ends_at(&hold, START + 25 * MINUTE, HOLD_LAPSED);
}

Test(hold, a_600_gib_transfer_that_trickles_for_hours_survives_and_gets_its_budget)
{
	Kvy__Budget budget = budget_for(600 * GIB, 0);
	struct hold hold = hold_start(START, 0);
	kvy_time staged = START + 600 * (2 * MINUTE);

	trickle(&hold, staged, 2 * MINUTE);
	hold_enter_load(&hold, staged, budget_duration(&budget));
	assert_ends_at(&hold, staged + 3 * HOUR + 30 * MINUTE, HOLD_LAPSED);
}

Test(hold, a_stalled_transfer_lapses_five_minutes_after_its_last_progress)
{
	struct hold hold = hold_start(START, 0);

	trickle(&hold, START + 3 * HOUR, 4 * MINUTE);
	assert_ends_at(&hold, START + 3 * HOUR + 5 * MINUTE, HOLD_LAPSED);
}

Test(hold, outlasts_a_silent_70_gib_load)
{
	Kvy__Budget budget = budget_for(70 * GIB, 0);
	struct hold hold = hold_start(START, 0);
	kvy_time staged = START + 24 * MINUTE;

	hold_enter_load(&hold, staged, budget_duration(&budget));
	hold_progress(&hold, staged + MINUTE);
	assert_ends_at(&hold, staged + 28 * MINUTE + 20 * SECOND + 5 * MINUTE, HOLD_LAPSED);
}

Test(hold, a_job_is_bounded_at_24_hours_whatever_its_progress)
{
	struct hold hold = hold_start(START, 0);

	trickle(&hold, START + 24 * HOUR - 1, 4 * MINUTE);
	assert_ends_at(&hold, START + 24 * HOUR, HOLD_BOUNDED);
}

Test(hold, the_bound_never_clips_an_override)
{
	struct hold hold = hold_start(START, 48 * HOUR);
	kvy_time staged = START + 24 * HOUR - 4 * MINUTE;

	trickle(&hold, staged, 4 * MINUTE);
	hold_enter_load(&hold, staged, 48 * HOUR);
	cr_assert_eq(hold_check(&hold, staged + 48 * HOUR), HOLD_LIVE);
	assert_ends_at(&hold, START + 72 * HOUR, HOLD_BOUNDED);
}

Test(hold, the_longest_override_does_not_overflow)
{
	struct hold hold = hold_start(START, INT64_MAX);

	hold_enter_load(&hold, START, INT64_MAX);
	assert_ends_at(&hold, INT64_MAX, HOLD_BOUNDED);
}

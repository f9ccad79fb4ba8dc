#include "checkpoint/pace.h"
#include "checkpoint/manifest.h"

#include <criterion/criterion.h>

/* The most lanes in use on a link where a chunk takes that long for itself and each one beside. */
static unsigned widest(struct pace *pace, kvy_duration latency, kvy_duration per_lane)
{
	unsigned most = 0;

	for (int i = 0; i < 100; i++) {
		pace_note(pace, CHUNK_BYTES, latency + pace->lanes * per_lane);
		cr_assert_geq(pace->lanes, 1);
		if (i > 10 && pace->lanes > most)
			most = pace->lanes;
	}
	return most;
}

Test(pace, opens_every_lane_on_a_fast_link_however_far)
{
	cr_assert_eq(widest(&PACE_START, 0, 10 * MILLISECOND), 8);
	cr_assert_eq(widest(&PACE_START, 2 * SECOND, 10 * MILLISECOND), 8);
}

Test(pace, keeps_a_slow_link_nearly_clear)
{
	cr_assert_leq(widest(&PACE_START, 0, 1100 * MILLISECOND), 2);
	cr_assert_eq(widest(&PACE_START, 0, MINUTE), 1);
}

Test(pace, follows_a_link_that_slows_down_and_recovers)
{
	struct pace pace = PACE_START;

	widest(&pace, 0, MILLISECOND);
	cr_assert_eq(widest(&pace, 0, 2 * SECOND), 1);
	cr_assert_eq(widest(&pace, 0, MILLISECOND), 8);
}

Test(pace, lets_small_chunks_share_a_lane)
{
	struct pace pace = PACE_START;

	cr_assert(pace_enter(&pace, CHUNK_BYTES));
	cr_assert_not(pace_enter(&pace, 1));
	pace_leave(&pace, CHUNK_BYTES);
	for (int i = 0; i < 8; i++)
		cr_assert(pace_enter(&pace, 64 * KIB));
	cr_assert_not(pace_enter(&pace, 64 * KIB));
}

#include "checkpoint/congestion.h"
#include "checkpoint/manifest.h"

#include <criterion/criterion.h>

/* The most lanes in use on a link where a chunk takes that long for itself and each one beside. */
static unsigned widest(struct congestion_window *congestion, kvy_duration latency,
                       kvy_duration per_lane)
{
	unsigned most = 0;

	for (int i = 0; i < 100; i++) {
		congestion_sample(congestion, CHUNK_BYTES, latency + congestion->lanes * per_lane);
		cr_assert_geq(congestion->lanes, 1);
		if (i > 10 && congestion->lanes > most)
			most = congestion->lanes;
	}
	return most;
}

Test(congestion, opens_every_lane_on_a_fast_link_however_far)
{
	cr_assert_eq(widest(&CONGESTION_START, 0, 10 * MILLISECOND), 8);
	cr_assert_eq(widest(&CONGESTION_START, 2 * SECOND, 10 * MILLISECOND), 8);
}

Test(congestion, keeps_a_slow_link_nearly_clear)
{
	cr_assert_leq(widest(&CONGESTION_START, 0, 1100 * MILLISECOND), 2);
	cr_assert_eq(widest(&CONGESTION_START, 0, MINUTE), 1);
}

Test(congestion, follows_a_link_that_slows_down_and_recovers)
{
	struct congestion_window congestion = CONGESTION_START;

	widest(&congestion, 0, MILLISECOND);
	cr_assert_eq(widest(&congestion, 0, 2 * SECOND), 1);
	cr_assert_eq(widest(&congestion, 0, MILLISECOND), 8);
}

Test(congestion, lets_small_chunks_share_a_lane)
{
	struct congestion_window congestion = CONGESTION_START;

	cr_assert(congestion_acquire(&congestion, CHUNK_BYTES));
	cr_assert_not(congestion_acquire(&congestion, 1));
	congestion_release(&congestion, CHUNK_BYTES);
	for (int i = 0; i < 8; i++)
		cr_assert(congestion_acquire(&congestion, 64 * KIB));
	cr_assert_not(congestion_acquire(&congestion, 64 * KIB));
}

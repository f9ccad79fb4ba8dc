#include "worker/blocks/bandwidth.h"
#include "base/memory.h"

#include <criterion/criterion.h>

static struct bandwidth bandwidth = {.evidence = 100 * MILLISECOND};

static size_t allowed(kvy_time now, kvy_duration block_time, size_t count)
{
	return bandwidth_allow(&bandwidth, now, (struct recompute){MIB, block_time}, count);
}

Test(bandwidth, allows_a_pull_only_when_it_beats_recomputing)
{
	bandwidth_add(&bandwidth, &(struct bandwidth_sample){0, 0, SECOND, 100 * MIB});
	cr_assert_eq(allowed(0, 11 * MILLISECOND, 50), 50);
	cr_assert_eq(allowed(0, 9 * MILLISECOND, 50), 0);
	cr_assert_eq(allowed(0, 0, 50), 50, "a client that cannot recompute");
}

Test(bandwidth, finds_a_distant_peer_worth_only_a_long_prefix)
{
	bandwidth_add(&bandwidth, &(struct bandwidth_sample){0, 200 * MILLISECOND,
	                                                     300 * MILLISECOND, 100 * MIB});
	cr_assert_eq(allowed(0, 10 * MILLISECOND, 10), 0);
	cr_assert_eq(allowed(0, 10 * MILLISECOND, 100), 100);
}

Test(bandwidth, tries_an_unknown_link_with_little_and_a_slow_one_again_later)
{
	cr_assert_eq(allowed(0, MILLISECOND, 50), 1);
	bandwidth_add(&bandwidth, &(struct bandwidth_sample){0, 0, 10 * MILLISECOND, MIB});
	cr_assert_eq(allowed(0, MILLISECOND, 50), 8);
	bandwidth_add(&bandwidth, &(struct bandwidth_sample){0, 0, SECOND, 8 * MIB});
	cr_assert_eq(allowed(BANDWIDTH_MEMORY, MILLISECOND, 50), 0);
	cr_assert_eq(allowed(BANDWIDTH_MEMORY + 1, MILLISECOND, 50), 1);
}

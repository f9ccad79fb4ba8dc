#include "model/prefill_cost.h"

#include <criterion/criterion.h>

#define MBIT (1e6 / 8)

static struct prefill_choice choose(double remote, double link_rate)
{
	return prefill_choose((struct prefill_costs){50, remote, 1, 100e6, link_rate});
}

Test(prefill_cost, the_slower_of_the_remote_prefill_and_the_link_sets_the_time)
{
	cr_assert(choose(10, 1000 * MBIT).fetches);
	cr_assert_float_eq(choose(10, 1000 * MBIT).seconds, 11, 1e-9);
	cr_assert_float_eq(choose(10, 40 * MBIT).seconds, 21, 1e-9);
	cr_assert_float_eq(choose(0, 1000 * MBIT).seconds, 1.8, 1e-9);
}

Test(prefill_cost, a_slow_link_or_a_slow_peer_leaves_the_prefill_here)
{
	cr_assert_not(choose(10, MBIT).fetches);
	cr_assert_not(choose(49.5, 1000 * MBIT).fetches);
	cr_assert_float_eq(choose(10, MBIT).seconds, 50, 1e-9);
}

Test(prefill_cost, an_unknown_link_is_tried_if_it_could_pay_and_promises_nothing)
{
	cr_assert(choose(10, 0).fetches);
	cr_assert_float_eq(choose(10, 0).seconds, 50, 1e-9);
	cr_assert_not(choose(60, 0).fetches);
}

Test(prefill_cost, a_chunk_is_whole_batches_of_a_quarter_second)
{
	cr_assert_eq(prefill_chunk_tokens(0), 512);
	cr_assert_eq(prefill_chunk_tokens(20000), 4608);
	cr_assert_eq(prefill_chunk_tokens(1e12), 32768);
}

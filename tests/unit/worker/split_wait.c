#include "worker/blocks/split_wait.h"

#include <criterion/criterion.h>

#define START HOUR
#define BLOCK_TIME (500 * MILLISECOND)

static Kvy__Split order = {.start_ms = 1000, .patience_ms = 2000};
static unsigned notices;

static void count_notice(void *context)
{
	++*(unsigned *)context;
}

static struct split_wait begin(bool in_stages)
{
	struct split_wait wait = {&order, in_stages, count_notice, .context = &notices};

	split_wait_begin(&wait, 160, BLOCK_TIME, START);
	return wait;
}

/* When a decoder gives up on blocks that come at this interval, of which there are so many. */
static kvy_duration gives_up_after(kvy_duration interval, size_t blocks, size_t *received)
{
	struct split_wait wait = begin(false);

	for (*received = 0; *received < blocks; ++*received) {
		kvy_time arrival = START + (kvy_duration)(*received + 1) * interval;

		if (arrival >= wait.deadline.at)
			break;
		split_deadline_extend(&wait.deadline, 1, arrival);
	}
	return wait.deadline.at - START;
}

Test(split_wait, a_stall_is_found_within_the_patience_however_much_was_saved)
{
	size_t received;

	cr_assert_eq(gives_up_after(100 * MILLISECOND, 100, &received), 12 * SECOND);
	cr_assert_eq(received, 100);
}

Test(split_wait, no_pace_costs_more_than_the_first_allowance)
{
	for (kvy_duration interval = MILLISECOND; interval < MINUTE; interval += interval / 2) {
		size_t received;
		kvy_duration waited = gives_up_after(interval, 1000, &received);

		cr_assert_leq(waited - (kvy_duration)received * BLOCK_TIME, 3 * SECOND);
		cr_assert(interval > BLOCK_TIME || received == 1000);
	}
}

Test(split_wait, a_miss_is_final_only_after_the_prefiller_has_ended)
{
	struct split_wait wait = begin(false);
	struct split_poll poll = {KVY_MISS_ABSENT, .received = 8, .looked_up = 100};

	cr_assert_eq(split_wait_step(&wait, &poll), SPLIT_POLL_LATER);
	cr_assert_null(wait.failure);
	poll.is_last = true;
	cr_assert_eq(split_wait_step(&wait, &poll), SPLIT_POLL_NOW);
	split_wait_give_up(&wait, "late");
	cr_assert_str_eq(wait.failure, "incomplete");
	cr_assert_eq(notices, 1);
	cr_assert_eq(wait.received, 16);
}

Test(split_wait, another_layout_or_a_damaged_block_or_a_full_store_ends_it)
{
	const struct split_poll polls[] = {{.status = KVY_MISS_INCOMPATIBLE},
	                                   {.status = KVY_CHECKSUM_MISMATCH},
	                                   {KVY_NO_SPACE, .store_failed = true}};

	for (size_t i = 0; i < sizeof(polls) / sizeof(*polls); i++) {
		struct split_wait wait = begin(false);

		cr_assert_neq(split_wait_step(&wait, &polls[i]), SPLIT_POLL_LATER);
		cr_assert_not_null(wait.failure);
	}
}

Test(split_wait, an_engine_with_snapshots_is_answered_after_each_stage)
{
	struct split_wait wait = begin(true);
	struct split_poll poll = {KVY_MISS_ABSENT, .looked_up = 19};

	cr_assert_eq(split_wait_step(&wait, &poll), SPLIT_POLL_LATER);
	poll.looked_up = 20;
	cr_assert_eq(split_wait_step(&wait, &poll), SPLIT_ANSWER);
	poll.status = KVY_OK;
	cr_assert_eq(split_wait_step(&wait, &poll), SPLIT_ANSWER, "also behind a slower link");
	cr_assert_null(wait.failure);
}

Test(split_wait, chunks_may_take_ever_longer_while_the_split_is_ahead)
{
	struct split_wait wait = begin(false);
	kvy_time now = START;

	for (kvy_duration gap = 500 * MILLISECOND; gap < 6 * SECOND; gap += gap / 2) {
		now += gap;
		cr_assert_lt(now, wait.deadline.at);
		split_deadline_extend(&wait.deadline, 8, now);
	}
}

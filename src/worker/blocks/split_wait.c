#include "worker/blocks/split_wait.h"

#include <sys/param.h>

#define GAP_GROWTH 3
#define STAGES 8
#define MIN_STAGE_BLOCKS 8

struct split_deadline split_deadline_at(kvy_time first, kvy_duration block_time,
                                        kvy_duration patience)
{
	return (struct split_deadline){first, block_time, patience, .earned = first};
}

void split_deadline_extend(struct split_deadline *deadline, size_t blocks, kvy_time now)
{
	if (!deadline->at || !blocks)
		return;
	if (deadline->last_arrival)
		deadline->patience =
			MAX(deadline->patience, GAP_GROWTH * (now - deadline->last_arrival));
	deadline->last_arrival = now;
	deadline->earned =
		clock_after(deadline->earned, (kvy_duration)blocks * deadline->block_time);
	deadline->at = MAX(deadline->at, MIN(deadline->earned, now + deadline->patience));
}

void split_wait_begin(struct split_wait *wait, size_t lacking, kvy_duration block_time,
                      kvy_time now)
{
	kvy_duration patience = duration_of_ms(wait->order->patience_ms);

	if (wait->deadline.at)
		return;
	wait->deadline = split_deadline_at(now + duration_of_ms(wait->order->start_ms) + patience,
	                                   block_time, patience);
	wait->stage = wait->in_stages ? MAX(lacking / STAGES, MIN_STAGE_BLOCKS) : 0;
}

void split_wait_give_up(struct split_wait *wait, const char *failure)
{
	if (wait->failure)
		return;
	wait->failure = failure;
	wait->given_up(wait->context);
}

static bool is_yet_to_come(kvy_status status)
{
	return status == KVY_MISS_ABSENT || status == KVY_MISS_NOT_COMMITTED;
}

/* The next poll takes another way if there is one, and finds the deadline if that has passed. */
static bool is_link_failure(kvy_status status)
{
	return status == KVY_MISS_UNAVAILABLE || status == KVY_MISS_TIMEOUT;
}

enum split_step split_wait_step(struct split_wait *wait, const struct split_poll *poll)
{
	wait->received += poll->received;
	if (poll->deadline.earned > wait->deadline.earned)
		wait->deadline = poll->deadline;
	if (poll->store_failed) {
		split_wait_give_up(wait, "no_space");
		return SPLIT_ANSWER;
	}
	bool ends_stage = wait->stage && poll->looked_up >= wait->stage;

	if (poll->status == KVY_OK)
		return ends_stage ? SPLIT_ANSWER : SPLIT_POLL_NOW;
	if (is_link_failure(poll->status))
		return SPLIT_POLL_LATER;
	if (!is_yet_to_come(poll->status) || poll->is_last) {
		split_wait_give_up(wait, is_yet_to_come(poll->status) ? "incomplete" : "refused");
		return SPLIT_POLL_NOW;
	}
	return ends_stage ? SPLIT_ANSWER : SPLIT_POLL_LATER;
}

/* A pull for a decoder: it polls the prefiller, which has yet to compute most of the chain. */
#include "worker/blocks/locate.h"

#include <sys/param.h>
#include <utlist.h>

#define POLL_PERIOD (10 * MILLISECOND) /* of a prefiller that has no new block */
#define POLL_BLOCKS 32
#define FALLBACK_PATIENCE SECOND
/* A lookup that waits for a prefiller has a long timeout, which no other peer may use up. */
#define AFTER_SPLIT_TIMEOUT (30 * SECOND)

static struct split_wait *split_of(const struct locate *locate)
{
	const struct block_hooks *hooks = &locate->puller->hooks;

	return hooks->split && !locate->puller->closing
	               ? hooks->split(hooks->context, &locate->pull.grant)
	               : NULL;
}

/* Why no transfer from the prefiller could start, or NULL. */
static const char *start_poll(struct locate *locate, const struct split_wait *split)
{
	const Kvy__Holder *prefiller = split->order->prefiller;
	struct block_peer *peer = puller_way_to(locate->puller, prefiller, false);
	size_t lacking = locate->pull.order.count - locate->have;

	if (clock_now() >= split->deadline.at)
		return "late";
	if (!peer && !(peer = puller_way_to(locate->puller, prefiller, true)))
		return "unreachable";
	/* From the first block on, the deadline finds a slow link. */
	if (!split->received && lacking > 1 &&
	    !bandwidth_allow(&peer->bandwidth, clock_now(), locate->recompute, lacking))
		return "slow_link";
	locate->polls = true;
	locate->is_last_poll = split->prefiller_ended;
	bool started =
		locate_start_transfer(locate, peer, MIN(lacking, POLL_BLOCKS), split->deadline);
	return started ? NULL : "unreachable";
}

/* Once the wait has been given up, the rest of the chain is an ordinary pull. */
static void poll_prefiller(struct locate *locate)
{
	struct pull_order *order = &locate->pull.order;
	struct split_wait *split = split_of(locate);
	size_t had = locate->have;

	locate_skip_what_is_here(locate);
	if (!split || locate_is_over(locate)) {
		locate_finish(locate);
		return;
	}
	split_deadline_extend(&split->deadline, locate->have - had, clock_now());
	const char *failure = split->failure ? split->failure : start_poll(locate, split);
	if (!failure)
		return;
	split_wait_give_up(split, failure);
	locate->polls = false;
	locate->falls_back = true;
	order->deadline = MIN(order->deadline, clock_now() + AFTER_SPLIT_TIMEOUT);
	locate_ask_who_holds(locate);
}

/* The prefiller may be the holder, behind the very link that has just proved slow. */
struct split_deadline split_pull_fallback_deadline(const struct locate *locate)
{
	kvy_duration block_time = locate->recompute.block_time;
	kvy_duration patience = FALLBACK_PATIENCE + block_time;

	if (!locate->falls_back)
		return (struct split_deadline){0};
	return split_deadline_at(clock_now() + patience, block_time, patience);
}

void split_pull_poll_all(void *context)
{
	struct puller *puller = context;
	struct locate *polling = puller->polling, *locate, *next;

	puller->polling = NULL;
	DL_FOREACH_SAFE (polling, locate, next)
		poll_prefiller(locate);
}

static void poll_later(struct locate *locate)
{
	struct puller *puller = locate->puller;

	if (!puller->polling)
		timer_once(puller->poll_timer, POLL_PERIOD);
	DL_APPEND(puller->polling, locate);
}

void split_pull_take_transfer(struct locate *locate, size_t received)
{
	struct split_wait *split = split_of(locate);

	if (!split) {
		locate_finish(locate);
		return;
	}
	const struct block_transfer *transfer = &locate->transfer;
	const struct split_poll poll = {
		.status = transfer->status,
		.store_failed = transfer->store_failed,
		.is_last = locate->is_last_poll,
		.received = received,
		.deadline = transfer->split,
		.looked_up = locate->have,
	};
	enum split_step step = split_wait_step(split, &poll);

	if (step == SPLIT_POLL_NOW)
		poll_prefiller(locate);
	else if (step == SPLIT_POLL_LATER)
		poll_later(locate);
	else
		locate_finish(locate);
}

bool split_pull_begin(struct locate *locate)
{
	struct split_wait *split = split_of(locate);

	if (!split)
		return false;
	split_wait_begin(split, locate->pull.order.count, locate->recompute.block_time,
	                 clock_now());
	poll_prefiller(locate);
	return true;
}

#include "loop/drain.h"
#include "base/log.h"
#include "base/units.h"

#define CHECK_PERIOD (20 * MILLISECOND)

struct drain {
	struct loop *loop;
	size_t (*count)(void *context);
	void *context;
	kvy_time deadline;
	bool is_over;
};

static void check(void *context)
{
	struct drain *drain = context;

	drain->is_over = drain->count(drain->context) == 0 || clock_now() >= drain->deadline;
	if (drain->is_over)
		loop_stop(drain->loop);
}

bool loop_run_until_none(struct loop *loop, size_t (*count)(void *context), void *context,
                         kvy_duration patience)
{
	struct drain drain = {loop, count, context, .deadline = clock_after(clock_now(), patience)};

	if (count(context) == 0)
		return true;
	struct timer *timer = timer_new(loop, check, &drain);
	timer_every(timer, CHECK_PERIOD);
	loop_run(loop);
	timer_free(timer);
	return drain.is_over;
}

void loop_drain(struct loop *loop, size_t (*count)(void *context), void *context,
                kvy_duration patience)
{
	size_t left = count(context);

	if (left > 0)
		log_info("finishing %zu requests, for %s at most; another signal stops at once",
		         left, format_duration(patience).text);
	loop_run_until_none(loop, count, context, patience);
}

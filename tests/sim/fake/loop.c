#include "fake/loop.h"
#include "base/memory.h"
#include "chance.h"

#include <stdlib.h>
#include <sys/param.h>

#define MAX_LATENESS (100 * MICROSECOND)

struct timer {
	struct loop *loop;
	struct sim_event event;
	loop_task *task;
	void *context;
	kvy_duration period;
};

void loop_stop(struct loop *loop)
{
	sim_schedule(&loop->stopped, 0);
}

static void arm(struct timer *timer, kvy_duration delay)
{
	sim_schedule(&timer->event, clock_after(delay, chance_between(MICROSECOND, MAX_LATENESS)));
}

static void fire(void *context)
{
	struct timer *timer = context;

	if (timer->period)
		arm(timer, timer->period);
	timer->task(timer->context);
}

struct timer *timer_new(struct loop *loop, loop_task *task, void *context)
{
	struct timer *timer = xmalloc(sizeof(*timer));

	*timer = (struct timer){.loop = loop,
	                        .event = {loop->host, fire, timer, .is_timer = true},
	                        .task = task,
	                        .context = context};
	loop->timers++;
	return timer;
}

void timer_free(struct timer *timer)
{
	if (!timer)
		return;
	sim_cancel(&timer->event);
	timer->loop->timers--;
	free(timer);
}

void timer_once(struct timer *timer, kvy_duration delay)
{
	timer->period = 0;
	arm(timer, MAX(delay, 0));
}

void timer_every(struct timer *timer, kvy_duration period)
{
	timer->period = period;
	arm(timer, period);
}

void timer_stop(struct timer *timer)
{
	sim_cancel(&timer->event);
}

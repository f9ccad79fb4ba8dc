/* An event loop and its timers. Only loop_stop() may be called from another thread. */
#pragma once

#include "base/clock.h"

#include <event2/event.h>
#include <stdbool.h>

typedef void loop_task(void *context);

struct loop *loop_create(void);
void loop_destroy(struct loop *loop);
struct event_base *loop_base(struct loop *loop);
/* Until loop_stop(). It may be run again afterwards. */
void loop_run(struct loop *loop);
/* The same, for at most this long. */
void loop_run_for(struct loop *loop, kvy_duration duration);
void loop_stop(struct loop *loop);
/*
 * SIGTERM, SIGINT and SIGHUP stop this loop. SIGPIPE and SIGXFSZ are ignored, so the write that
 * raised them just fails. For one loop a process.
 */
void loop_stop_on_signals(struct loop *loop);
bool loop_was_signalled(const struct loop *loop);

struct timer *timer_new(struct loop *loop, loop_task *task, void *context);
/* Safe on NULL, and inside the timer's own task. */
void timer_free(struct timer *timer);
/* Each replaces the earlier schedule. A delay of 0 runs the task on the next turn of the loop. */
void timer_once(struct timer *timer, kvy_duration delay);
void timer_every(struct timer *timer, kvy_duration period);
void timer_stop(struct timer *timer);

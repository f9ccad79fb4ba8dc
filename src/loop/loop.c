#include "loop/loop.h"
#include "base/memory.h"

#include <event2/thread.h>
#include <pthread.h>
#include <signal.h>

static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct loop {
	struct event_base *base;
	struct event *signals[COUNT_OF(stop_signals)];
	bool signalled;
};

struct timer {
	struct event *event;
	loop_task *task;
	void *context;
	kvy_duration period;
};

static void enable_threads(void)
{
	evthread_use_pthreads();
}

struct loop *loop_create(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct loop *loop = xcalloc(1, sizeof(*loop));

	pthread_once(&once, enable_threads);
	loop->base = event_base_new();
	if (!loop->base)
		abort();
	return loop;
}

void loop_destroy(struct loop *loop)
{
	if (!loop)
		return;
	for (size_t i = 0; i < COUNT_OF(loop->signals); i++)
		if (loop->signals[i])
			event_free(loop->signals[i]);
	event_base_free(loop->base);
	free(loop);
}

struct event_base *loop_base(struct loop *loop)
{
	return loop->base;
}

void loop_run(struct loop *loop)
{
	event_base_loop(loop->base, EVLOOP_NO_EXIT_ON_EMPTY);
}

void loop_stop(struct loop *loop)
{
	/* Unlike loopbreak, this is not lost when the loop has yet to start. */
	event_base_loopexit(loop->base, NULL);
}

static void on_signal(UNUSED evutil_socket_t number, UNUSED short what, void *context)
{
	struct loop *loop = context;

	loop->signalled = true;
	loop_stop(loop);
}

bool loop_was_signalled(const struct loop *loop)
{
	return loop->signalled;
}

void loop_stop_on_signals(struct loop *loop)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
		struct sigaction inherited;

		sigaction(stop_signals[i], NULL, &inherited);
		if (stop_signals[i] == SIGHUP && inherited.sa_handler == SIG_IGN)
			continue; /* under nohup */
		loop->signals[i] = evsignal_new(loop->base, stop_signals[i], on_signal, loop);
		evsignal_add(loop->signals[i], NULL);
	}
}

static void schedule(struct timer *timer, kvy_duration delay)
{
	struct timeval after = {delay / SECOND, delay % SECOND / 1000};

	evtimer_add(timer->event, &after);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct timer *timer = context;

	if (timer->period)
		schedule(timer, timer->period);
	timer->task(timer->context);
}

struct timer *timer_new(struct loop *loop, loop_task *task, void *context)
{
	struct timer *timer = xmalloc(sizeof(*timer));

	*timer = (struct timer){evtimer_new(loop->base, on_timer, timer), task, context, 0};
	return timer;
}

void timer_free(struct timer *timer)
{
	if (!timer)
		return;
	event_free(timer->event);
	free(timer);
}

void timer_once(struct timer *timer, kvy_duration delay)
{
	timer->period = 0;
	schedule(timer, delay > 0 ? delay : 0);
}

void timer_every(struct timer *timer, kvy_duration period)
{
	timer->period = period;
	schedule(timer, period);
}

void timer_stop(struct timer *timer)
{
	evtimer_del(timer->event);
}

static void stop(void *loop)
{
	loop_stop(loop);
}

void loop_run_for(struct loop *loop, kvy_duration duration)
{
	struct timer *timer = timer_new(loop, stop, loop);

	timer_once(timer, duration);
	loop_run(loop);
	timer_free(timer);
}

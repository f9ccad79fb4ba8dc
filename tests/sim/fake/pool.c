/* In place of src/loop/pool.c. A thread is busy for as long as its work says that it blocked. */
#include "loop/pool.h"
#include "base/memory.h"
#include "chance.h"
#include "fake/loop.h"
#include "loop/mailbox.h"

#include <stdlib.h>
#include <sys/param.h>
#include <utlist.h>

struct pool_job {
	loop_task *work, *done;
	void *context;
	struct pool_job *prev, *next;
};

struct pool_thread {
	struct pool *pool;
	struct sim_event wake;
	kvy_time busy_until;
};

struct pool {
	struct pool_job *jobs;
	size_t queued, max_queued;
	bool closing;
	struct mailbox *finished;
	size_t thread_count;
	struct pool_thread threads[];
};

static void run_first(struct pool *pool)
{
	struct pool_job *job = pool->jobs;

	DL_DELETE(pool->jobs, job);
	pool->queued--;
	job->work(job->context);
	if (job->done)
		mailbox_post(pool->finished, job->done, job->context);
	free(job);
}

static void wake(struct pool_thread *thread)
{
	sim_schedule(&thread->wake, MAX(thread->busy_until - sim_now(), 0) +
	                                    chance_between(10 * MICROSECOND, 300 * MICROSECOND));
}

static void on_wake(void *context)
{
	struct pool_thread *thread = context;

	if (!thread->pool->jobs)
		return;
	run_first(thread->pool);
	thread->busy_until = sim_now() + sim_blocked();
	if (thread->pool->jobs)
		wake(thread);
}

struct pool *pool_create(struct loop *loop, size_t threads, size_t max_queued)
{
	struct pool *pool = xcalloc(1, sizeof(*pool) + threads * sizeof(*pool->threads));

	pool->max_queued = max_queued;
	pool->finished = mailbox_create(loop);
	pool->thread_count = threads;
	for (struct pool_thread *thread = pool->threads; thread < pool->threads + threads; thread++)
		*thread = (struct pool_thread){.pool = pool,
		                               .wake = {loop->host, on_wake, .context = thread}};
	return pool;
}

void pool_destroy(struct pool *pool)
{
	if (!pool)
		return;
	pool->closing = true;
	while (pool->jobs)
		run_first(pool);
	for (size_t i = 0; i < pool->thread_count; i++)
		sim_cancel(&pool->threads[i].wake);
	mailbox_destroy(pool->finished);
	free(pool);
}

bool pool_submit(struct pool *pool, loop_task *work, loop_task *done, void *context)
{
	struct pool_thread *idlest = NULL;

	if (pool->closing || pool->queued == pool->max_queued)
		return false;
	struct pool_job *job = xmalloc(sizeof(*job));

	*job = (struct pool_job){.work = work, .done = done, .context = context};
	DL_APPEND(pool->jobs, job);
	pool->queued++;
	for (struct pool_thread *each = pool->threads; each < pool->threads + pool->thread_count;
	     each++)
		if (!sim_is_pending(&each->wake) &&
		    (!idlest || each->busy_until < idlest->busy_until))
			idlest = each;
	if (idlest)
		wake(idlest);
	return true;
}

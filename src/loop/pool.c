#include "loop/pool.h"
#include "base/memory.h"
#include "loop/mailbox.h"

#include <pthread.h>

struct job {
	loop_task *work;
	loop_task *done;
	void *context;
};

struct pool {
	pthread_mutex_t lock;
	pthread_cond_t wake;
	struct job *ring;
	size_t capacity, head, queued;
	bool closing;
	struct mailbox *finished;
	pthread_t *threads;
	size_t thread_count;
};

static bool take(struct pool *pool, struct job *job)
{
	pthread_mutex_lock(&pool->lock);
	while (!pool->queued && !pool->closing)
		pthread_cond_wait(&pool->wake, &pool->lock);
	bool taken = pool->queued > 0;
	if (taken) {
		*job = pool->ring[pool->head];
		pool->head = (pool->head + 1) % pool->capacity;
		pool->queued--;
	}
	pthread_mutex_unlock(&pool->lock);
	return taken;
}

static void *serve(void *context)
{
	struct pool *pool = context;

	for (struct job job; take(pool, &job);) {
		job.work(job.context);
		if (job.done)
			mailbox_post(pool->finished, job.done, job.context);
	}
	return NULL;
}

struct pool *pool_create(struct loop *loop, size_t threads, size_t max_queued)
{
	struct pool *pool = xcalloc(1, sizeof(*pool));

	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->wake, NULL);
	pool->ring = xcalloc(max_queued, sizeof(*pool->ring));
	pool->capacity = max_queued;
	pool->finished = mailbox_create(loop);
	pool->threads = xcalloc(threads, sizeof(*pool->threads));
	pool->thread_count = threads;
	for (size_t i = 0; i < threads; i++)
		if (pthread_create(&pool->threads[i], NULL, serve, pool) != 0)
			abort();
	return pool;
}

void pool_destroy(struct pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	pthread_cond_broadcast(&pool->wake);
	pthread_mutex_unlock(&pool->lock);
	for (size_t i = 0; i < pool->thread_count; i++)
		pthread_join(pool->threads[i], NULL);
	mailbox_destroy(pool->finished);
	pthread_cond_destroy(&pool->wake);
	pthread_mutex_destroy(&pool->lock);
	free(pool->threads);
	free(pool->ring);
	free(pool);
}

bool pool_submit(struct pool *pool, loop_task *work, loop_task *done, void *context)
{
	pthread_mutex_lock(&pool->lock);
	bool room = !pool->closing && pool->queued < pool->capacity;
	if (room) {
		pool->ring[(pool->head + pool->queued++) % pool->capacity] =
			(struct job){work, done, context};
		pthread_cond_signal(&pool->wake);
	}
	pthread_mutex_unlock(&pool->lock);
	return room;
}

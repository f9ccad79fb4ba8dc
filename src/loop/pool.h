/* Threads for work that would block a loop. */
#pragma once

#include "loop/loop.h"

#include <stdbool.h>

struct pool *pool_create(struct loop *loop, size_t threads, size_t max_queued);
/* Finishes all that was submitted, `done` included. Safe on NULL. */
void pool_destroy(struct pool *pool);
/*
 * Runs work on a thread, then done (unless NULL) on the loop. False, with neither run, when the
 * queue is full or the pool is being destroyed. Any thread may submit.
 */
bool pool_submit(struct pool *pool, loop_task *work, loop_task *done, void *context);

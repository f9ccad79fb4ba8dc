#include "worker/engines/engine_queue.h"

#include <criterion/criterion.h>
#include <sys/param.h>

/* An engine that runs up to `batch` of what it is given, under an endless backlog. */
static unsigned settle(unsigned capacity, unsigned batch, unsigned probes)
{
	while (probes-- > 0) {
		unsigned running = MIN(capacity, batch);

		capacity = engine_queue_capacity(
			capacity, capacity, (struct engine_queue){running, capacity - running});
	}
	return capacity;
}

Test(engine_queue, capacity_follows_the_batch_with_a_few_to_spare)
{
	cr_assert_eq(settle(UNKNOWN_CAPACITY, 8, 1), 12);
	cr_assert_eq(settle(UNKNOWN_CAPACITY, 1024, 4), 1280);
	cr_assert_eq(settle(4, 200, 7), 250);
	cr_assert_eq(settle(4, 200, 100), 250);
	cr_assert_eq(settle(4, 100000, 100), MAX_CAPACITY);
}

Test(engine_queue, an_engine_that_is_not_full_keeps_its_capacity)
{
	cr_assert_eq(engine_queue_capacity(256, 10, (struct engine_queue){10, 0}), 256);
}

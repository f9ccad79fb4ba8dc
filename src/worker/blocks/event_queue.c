#include "worker/blocks/event_queue.h"
#include "loop/mailbox.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/param.h>

#define MAX_EVENTS 65536

struct store_event_queue {
	struct block_hooks hooks;
	struct mailbox *control;
	atomic_bool announced; /* the control loop was told, and has yet to take them */
	atomic_bool lost;
	/*
	 * Every put adds an event, so there is no lock: a thread draws a number, and fills its
	 * slot.
	 */
	atomic_size_t added, taken;
	struct event_slot {
		atomic_bool filled;
		struct store_event event;
	} ring[MAX_EVENTS];
};

struct store_event_queue *event_queue_create(struct loop *control, const struct block_hooks *hooks)
{
	struct store_event_queue *queue = xcalloc(1, sizeof(*queue));

	queue->hooks = *hooks;
	queue->control = mailbox_create(control);
	return queue;
}

void event_queue_destroy(struct store_event_queue *queue)
{
	if (!queue)
		return;
	queue->hooks.events_ready = NULL;
	mailbox_destroy(queue->control);
	free(queue);
}

static void tell(void *context)
{
	struct store_event_queue *queue = context;

	if (queue->hooks.events_ready)
		queue->hooks.events_ready(queue->hooks.context);
}

static void announce(struct store_event_queue *queue)
{
	if (!queue->announced && !atomic_exchange(&queue->announced, true))
		mailbox_post(queue->control, tell, queue);
}

static bool draw_number(struct store_event_queue *queue, size_t *number)
{
	*number = queue->added;
	do {
		if (*number >= queue->taken + MAX_EVENTS)
			return false;
	} while (!atomic_compare_exchange_weak(&queue->added, number, *number + 1));
	return true;
}

void event_queue_add(void *context, const struct store_event *event)
{
	struct store_event_queue *queue = context;
	size_t number;

	if (draw_number(queue, &number)) {
		queue->ring[number % MAX_EVENTS].event = *event;
		queue->ring[number % MAX_EVENTS].filled = true;
	} else {
		queue->lost = true;
	}
	announce(queue);
}

size_t event_queue_take(struct store_event_queue *queue, struct store_event *taken, size_t capacity,
                        bool *lost)
{
	queue->announced = false;
	size_t first = queue->taken;
	size_t count = MIN(capacity, queue->added - first);

	for (size_t i = 0; i < count; i++) {
		struct event_slot *slot = &queue->ring[(first + i) % MAX_EVENTS];

		/* Its thread is two instructions from filling it. */
		while (!atomic_exchange(&slot->filled, false))
			sched_yield();
		taken[i] = slot->event;
	}
	queue->taken = first + count;
	*lost = atomic_exchange(&queue->lost, false);
	if (queue->added != first + count)
		announce(queue);
	return count;
}

#include "scheduler.h"
#include "base/memory.h"
#include "chance.h"

#include <assert.h>
#include <utlist.h>

#define MAX_EVENTS 65536
#define MAX_EVENTS_A_SECOND 50000

struct queued_event {
	kvy_time time;
	uint64_t order;
	struct sim_event *event;
};

static struct queued_event heap[MAX_EVENTS + 1];
static size_t heap_size;
static kvy_time now;
static kvy_duration blocked;
static uint64_t scheduled, executed;
static struct sim_host *current;

kvy_time sim_now(void)
{
	return now;
}

uint64_t sim_event_count(void)
{
	return executed;
}

size_t sim_pending_count(void)
{
	return heap_size;
}

static bool precedes(const struct queued_event *a, const struct queued_event *b)
{
	return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static void put(size_t slot, struct queued_event item)
{
	heap[slot] = item;
	item.event->slot = slot;
}

/* Moves the item up or down from this free slot to where it belongs. */
static void settle(size_t slot, struct queued_event item)
{
	for (; slot > 1 && precedes(&item, &heap[slot / 2]); slot /= 2)
		put(slot, heap[slot / 2]);
	for (size_t child; (child = 2 * slot) <= heap_size; slot = child) {
		child += child < heap_size && precedes(&heap[child + 1], &heap[child]);
		if (!precedes(&heap[child], &item))
			break;
		put(slot, heap[child]);
	}
	put(slot, item);
}

void sim_cancel(struct sim_event *event)
{
	if (event->prev) {
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in that list */
		DL_DELETE(event->host->parked, event);
		event->prev = NULL;
	} else if (event->slot) {
		size_t slot = event->slot;

		if (slot < heap_size--)
			settle(slot, heap[heap_size + 1]);
		event->slot = 0;
	}
}

void sim_schedule(struct sim_event *event, kvy_duration delay)
{
	if (event->prev)
		sim_cancel(event);
	assert(delay >= 0 && heap_size < MAX_EVENTS);
	settle(event->slot ? event->slot : ++heap_size,
	       (struct queued_event){clock_after(now, delay), ++scheduled, event});
}

bool sim_is_pending(const struct sim_event *event)
{
	return event->slot || event->prev;
}

bool sim_run_for(kvy_duration duration)
{
	kvy_time end = now + duration;
	uint64_t limit = executed + (uint64_t)(1 + duration / SECOND) * MAX_EVENTS_A_SECOND;

	while (heap_size > 0 && heap[1].time <= end) {
		struct sim_event *event = heap[1].event;

		if (++executed > limit)
			return false;
		now = heap[1].time;
		sim_cancel(event);
		if (event->host && event->host->paused) {
			DL_APPEND(event->host->parked, event);
			continue;
		}
		current = event->host;
		event->task(event->context);
		current = NULL;
		blocked = 0;
	}
	now = end;
	return true;
}

struct sim_host *sim_current(void)
{
	return current;
}

struct sim_host *sim_enter(struct sim_host *host)
{
	struct sim_host *earlier = current;

	current = host;
	blocked = 0;
	return earlier;
}

/* A real loop may run its overdue timers before nats.c has read the socket, or after. */
void sim_resume(struct sim_host *host)
{
	struct sim_event *event, *next;

	host->paused = false;
	if (chance_percent(50))
		DL_FOREACH_SAFE (host->parked, event, next)
			if (event->is_timer)
				sim_schedule(event, 0);
	DL_FOREACH_SAFE (host->parked, event, next)
		sim_schedule(event, 0);
}

void sim_block(kvy_duration duration)
{
	blocked += duration;
}

kvy_duration sim_blocked(void)
{
	return blocked;
}

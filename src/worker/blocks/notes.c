#include "worker/blocks/notes.h"
#include "loop/mailbox.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/param.h>

#define MAX_NOTES 65536

struct notes {
	struct block_hooks hooks;
	struct mailbox *control;
	atomic_bool announced; /* the control loop was told, and has yet to take them */
	atomic_bool lost;
	/*
	 * Every put adds a note, so there is no lock: a thread draws a number, and fills its slot.
	 */
	atomic_size_t added, taken;
	struct slot {
		atomic_bool filled;
		struct store_event note;
	} ring[MAX_NOTES];
};

struct notes *notes_create(struct loop *control, const struct block_hooks *hooks)
{
	struct notes *notes = xcalloc(1, sizeof(*notes));

	notes->hooks = *hooks;
	notes->control = mailbox_create(control);
	return notes;
}

void notes_destroy(struct notes *notes)
{
	if (!notes)
		return;
	notes->hooks.events_ready = NULL;
	mailbox_destroy(notes->control);
	free(notes);
}

static void tell(void *context)
{
	struct notes *notes = context;

	if (notes->hooks.events_ready)
		notes->hooks.events_ready(notes->hooks.context);
}

static void announce(struct notes *notes)
{
	if (!notes->announced && !atomic_exchange(&notes->announced, true))
		mailbox_post(notes->control, tell, notes);
}

static bool draw_number(struct notes *notes, size_t *number)
{
	*number = notes->added;
	do {
		if (*number >= notes->taken + MAX_NOTES)
			return false;
	} while (!atomic_compare_exchange_weak(&notes->added, number, *number + 1));
	return true;
}

void notes_add(void *context, const struct store_event *note)
{
	struct notes *notes = context;
	size_t number;

	if (draw_number(notes, &number)) {
		notes->ring[number % MAX_NOTES].note = *note;
		notes->ring[number % MAX_NOTES].filled = true;
	} else {
		notes->lost = true;
	}
	announce(notes);
}

size_t notes_take(struct notes *notes, struct store_event *taken, size_t capacity, bool *lost)
{
	notes->announced = false;
	size_t first = notes->taken;
	size_t count = MIN(capacity, notes->added - first);

	for (size_t i = 0; i < count; i++) {
		struct slot *slot = &notes->ring[(first + i) % MAX_NOTES];

		/* Its thread is two instructions from filling it. */
		while (!atomic_exchange(&slot->filled, false))
			sched_yield();
		taken[i] = slot->note;
	}
	notes->taken = first + count;
	*lost = atomic_exchange(&notes->lost, false);
	if (notes->added != first + count)
		announce(notes);
	return count;
}

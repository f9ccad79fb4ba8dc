#include "worker/blocks/notes.h"
#include "loop/mailbox.h"

#include <pthread.h>

#define MAX_NOTES 65536

struct notes {
	struct block_hooks hooks;
	struct mailbox *control;
	pthread_mutex_t lock;
	bool announced; /* the control loop has a letter on its way */
	bool lost;
	size_t head, count;
	struct store_note ring[MAX_NOTES];
};

struct notes *notes_create(struct loop *control, const struct block_hooks *hooks)
{
	struct notes *notes = xcalloc(1, sizeof(*notes));

	notes->hooks = *hooks;
	notes->control = mailbox_create(control);
	pthread_mutex_init(&notes->lock, NULL);
	return notes;
}

void notes_destroy(struct notes *notes)
{
	if (!notes)
		return;
	notes->hooks.noted = NULL;
	mailbox_destroy(notes->control);
	pthread_mutex_destroy(&notes->lock);
	free(notes);
}

static void tell(void *context)
{
	struct notes *notes = context;

	pthread_mutex_lock(&notes->lock);
	notes->announced = false;
	pthread_mutex_unlock(&notes->lock);
	if (notes->hooks.noted)
		notes->hooks.noted(notes->hooks.context);
}

static void unlock_and_announce(struct notes *notes)
{
	bool due = notes->count && !notes->announced;

	notes->announced |= due;
	pthread_mutex_unlock(&notes->lock);
	if (due)
		mailbox_post(notes->control, tell, notes);
}

void notes_add(void *context, const struct store_note *note)
{
	struct notes *notes = context;

	pthread_mutex_lock(&notes->lock);
	if (notes->count < MAX_NOTES)
		notes->ring[(notes->head + notes->count++) % MAX_NOTES] = *note;
	else
		notes->lost = true;
	unlock_and_announce(notes);
}

size_t notes_take(struct notes *notes, struct store_note *taken, size_t capacity, bool *lost)
{
	size_t count = 0;

	pthread_mutex_lock(&notes->lock);
	for (; count < capacity && notes->count; notes->count--) {
		taken[count++] = notes->ring[notes->head];
		notes->head = (notes->head + 1) % MAX_NOTES;
	}
	*lost = notes->lost;
	notes->lost = false;
	unlock_and_announce(notes);
	return count;
}

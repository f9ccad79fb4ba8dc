/* In place of src/loop/mailbox.c. */
#include "loop/mailbox.h"
#include "base/memory.h"
#include "chance.h"
#include "fake/loop.h"

#include <stdlib.h>
#include <utlist.h>

struct letter {
	kvy_time due;
	loop_task *task;
	void *context;
	struct letter *prev, *next;
};

struct mailbox {
	struct letter *letters;
	struct sim_event bell;
};

static void deliver_first(struct mailbox *mailbox)
{
	struct letter *letter = mailbox->letters;
	struct letter copy = *letter;

	DL_DELETE(mailbox->letters, letter);
	free(letter);
	if (mailbox->letters) {
		kvy_duration wait = mailbox->letters->due - sim_now();

		sim_schedule(&mailbox->bell, wait > 0 ? wait : 0);
	}
	copy.task(copy.context);
}

static void on_bell(void *mailbox)
{
	deliver_first(mailbox);
}

struct mailbox *mailbox_create(struct loop *loop)
{
	struct mailbox *mailbox = xmalloc(sizeof(*mailbox));

	*mailbox = (struct mailbox){.bell = {loop->host, on_bell, .context = mailbox}};
	return mailbox;
}

void mailbox_destroy(struct mailbox *mailbox)
{
	if (!mailbox)
		return;
	while (mailbox->letters)
		deliver_first(mailbox);
	sim_cancel(&mailbox->bell);
	free(mailbox);
}

void mailbox_post(struct mailbox *mailbox, loop_task *task, void *context)
{
	struct letter *letter = xmalloc(sizeof(*letter));
	kvy_duration delay = sim_blocked() + chance_between(MICROSECOND, 50 * MICROSECOND);

	*letter = (struct letter){.due = sim_now() + delay, .task = task, .context = context};
	if (!mailbox->letters)
		sim_schedule(&mailbox->bell, delay);
	DL_APPEND(mailbox->letters, letter);
}

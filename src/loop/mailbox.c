#include "loop/mailbox.h"
#include "base/memory.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

struct letter {
	loop_task *task;
	void *context;
	struct letter *prev, *next;
};

struct mailbox {
	pthread_mutex_t lock;
	struct letter *letters;
	int bell; /* a descriptor, so that a busy box takes turns with sockets and timers */
	struct event *rung;
};

static bool deliver(struct mailbox *mailbox)
{
	struct letter *letter, *next;

	pthread_mutex_lock(&mailbox->lock);
	struct letter *letters = mailbox->letters;
	mailbox->letters = NULL;
	pthread_mutex_unlock(&mailbox->lock);
	bool any = letters != NULL;
	DL_FOREACH_SAFE (letters, letter, next) {
		letter->task(letter->context);
		free(letter);
	}
	return any;
}

static void on_bell(evutil_socket_t bell, UNUSED short what, void *mailbox)
{
	eventfd_t rings;

	eventfd_read(bell, &rings);
	deliver(mailbox);
}

struct mailbox *mailbox_create(struct loop *loop)
{
	struct mailbox *mailbox = xcalloc(1, sizeof(*mailbox));

	pthread_mutex_init(&mailbox->lock, NULL);
	mailbox->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (mailbox->bell < 0)
		abort();
	mailbox->rung =
		event_new(loop_base(loop), mailbox->bell, EV_READ | EV_PERSIST, on_bell, mailbox);
	event_add(mailbox->rung, NULL);
	return mailbox;
}

void mailbox_destroy(struct mailbox *mailbox)
{
	if (!mailbox)
		return;
	while (deliver(mailbox))
		continue;
	event_free(mailbox->rung);
	close(mailbox->bell);
	pthread_mutex_destroy(&mailbox->lock);
	free(mailbox);
}

void mailbox_post(struct mailbox *mailbox, loop_task *task, void *context)
{
	struct letter *letter = xmalloc(sizeof(*letter));

	*letter = (struct letter){.task = task, .context = context};
	pthread_mutex_lock(&mailbox->lock);
	if (!mailbox->letters)
		eventfd_write(mailbox->bell, 1);
	DL_APPEND(mailbox->letters, letter);
	pthread_mutex_unlock(&mailbox->lock);
}

#include "worker/blocks/arrivals.h"
#include "base/memory.h"

#include <utlist.h>

struct arrival_watch {
	struct block_arrivals *arrivals;
	uint64_t hint;
	struct mailbox *mailbox;
	loop_task *arrived; /* NULL once cancelled; only the mailbox's thread touches it */
	void *context;
	bool posted; /* so it is off the list, and deliver() frees it */
	struct arrival_watch *prev, *next;
};

void arrivals_init(struct block_arrivals *arrivals)
{
	*arrivals = (struct block_arrivals){0};
	pthread_mutex_init(&arrivals->lock, NULL);
}

void arrivals_finish(struct block_arrivals *arrivals)
{
	pthread_mutex_destroy(&arrivals->lock);
}

static void unlist(struct arrival_watch *watch)
{
	DL_DELETE(watch->arrivals->watches, watch);
	watch->arrivals->counts[watch->hint % ARRIVAL_BUCKETS]--;
}

static void deliver(void *context)
{
	struct arrival_watch *watch = context;

	if (watch->arrived)
		watch->arrived(watch->context);
	free(watch);
}

void arrivals_note(struct block_arrivals *arrivals, const struct store_event *event)
{
	struct arrival_watch *watch, *next;

	if (event->tier == TIER_NONE || !arrivals->counts[event->hint % ARRIVAL_BUCKETS])
		return;
	pthread_mutex_lock(&arrivals->lock);
	DL_FOREACH_SAFE (arrivals->watches, watch, next) {
		if (watch->hint != event->hint)
			continue;
		unlist(watch);
		watch->posted = true;
		mailbox_post(watch->mailbox, deliver, watch);
	}
	pthread_mutex_unlock(&arrivals->lock);
}

struct arrival_watch *arrivals_watch(struct block_arrivals *arrivals, uint64_t hint,
                                     struct mailbox *mailbox, loop_task *arrived, void *context)
{
	struct arrival_watch *watch = xmalloc(sizeof(*watch));

	*watch = (struct arrival_watch){arrivals, hint, mailbox, arrived, .context = context};
	pthread_mutex_lock(&arrivals->lock);
	DL_APPEND(arrivals->watches, watch);
	arrivals->counts[hint % ARRIVAL_BUCKETS]++;
	pthread_mutex_unlock(&arrivals->lock);
	return watch;
}

void arrival_watch_cancel(struct arrival_watch *watch)
{
	if (!watch)
		return;
	pthread_mutex_lock(&watch->arrivals->lock);
	bool posted = watch->posted;
	if (!posted)
		unlist(watch);
	pthread_mutex_unlock(&watch->arrivals->lock);
	if (posted)
		watch->arrived = NULL;
	else
		free(watch);
}

/*
 * Wakes a reader when the block that it waits for enters the store, whoever brings it: its own
 * pull, another reader's, or a put. Whoever brings a block never waits for a reader.
 */
#pragma once

#include "loop/mailbox.h"
#include "store/store.h"

#include <pthread.h>
#include <stdatomic.h>

#define ARRIVAL_BUCKETS 1024

struct block_arrivals {
	pthread_mutex_t lock;
	struct arrival_watch *watches; /* at most one for each pull */
	/* Of watches, by hint, so that a block that nobody awaits takes no lock. */
	atomic_uint counts[ARRIVAL_BUCKETS];
};

void arrivals_init(struct block_arrivals *arrivals);
void arrivals_finish(struct block_arrivals *arrivals);
/* From any thread, for each of the store's events. */
void arrivals_note(struct block_arrivals *arrivals, const struct store_event *event);

/*
 * On the mailbox's thread, which then runs `arrived` once and thereby ends the watch. It sees only
 * later events, so look at the store again. Hints collide, so a block may be absent all the same.
 */
struct arrival_watch *arrivals_watch(struct block_arrivals *arrivals, uint64_t hint,
                                     struct mailbox *mailbox, loop_task *arrived, void *context);
/* On the same thread. Safe on NULL. */
void arrival_watch_cancel(struct arrival_watch *watch);

/* What pull.c and split_pull.c share. For the control loop. */
#pragma once

#include "loop/pool.h"
#include "model/fair_slots.h"
#include "worker/blocks/peers.h"
#include "worker/blocks/pull.h"
#include "worker/blocks/relay_dialer.h"

#include <pthread.h>

/* A pull as the control loop knows it. */
struct locate {
	struct block_pull pull;
	struct puller *puller;
	size_t have;    /* leading blocks that are here by now */
	size_t located; /* what `have` was when the holders were asked for */
	Kvy__Holders *holders;
	size_t tried; /* ways to them: each one's direct link, then each one's relay */
	struct recompute recompute;
	struct block_peer *peer;
	bool sampling;              /* the transfer takes only a part of what its holder has */
	struct relay_dialer dialer; /* of a relayed transfer */
	struct block_transfer transfer;
	struct fair_ticket ticket; /* for a thread */
	struct locate *followers;  /* they want what the transfer brings */
	/* Of a transfer from a prefiller. */
	bool polls, is_last_poll;
	bool falls_back;     /* the wait has been given up */
	struct link relayed; /* kept from the last poll, or closed */
	struct locate *prev, *next;
};

struct puller {
	struct loop *loop;
	struct store *store;
	struct block_hooks hooks;
	struct mailbox *control;
	struct pool *pool;
	kvy_cancel *cancel;
	bool closing;
	pthread_mutex_t pulls_lock;
	struct fair_slots pulls;
	struct fair_queue threads; /* a transfer costs its milliseconds */
	struct locate *transferring;
	struct block_peers peers;
	struct timer *sweep;
	struct locate *polling; /* they wait for poll_timer */
	struct timer *poll_timer;
};

/* pull.c */
bool locate_is_over(const struct locate *locate);
/* Hands the pull back to its asker. */
void locate_finish(struct locate *locate);
void locate_skip_what_is_here(struct locate *locate);
void locate_ask_who_holds(struct locate *locate);
/* NULL when that way is closed. A relay is only for a holder whose direct link is. */
struct block_peer *puller_way_to(struct puller *puller, const Kvy__Holder *holder, bool relayed);
/* Of the next so many blocks. False when no socket is left. */
bool locate_start_transfer(struct locate *locate, struct block_peer *peer, size_t count,
                           struct split_deadline split);

/* split_pull.c */
/* False unless the pull is for a request that has a prefiller. */
bool split_pull_begin(struct locate *locate);
void split_pull_take_transfer(struct locate *locate, size_t received);
/* For an ordinary transfer: none, unless it follows a failed split. */
struct split_deadline split_pull_fallback_deadline(const struct locate *locate);
/* The puller's poll_timer. */
void split_pull_poll_all(void *context);

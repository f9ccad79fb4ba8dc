/*
 * Pulls: on the control loop, asks who holds a chain and has it copied from one peer after another.
 */
#pragma once

#include "loop/mailbox.h"
#include "worker/blocks/service.h"
#include "worker/blocks/transfer.h"

struct block_pull {
	struct pull_order order;
	uint64_t *hints;
	struct digest grant; /* of an engine that could recompute instead; optional */
	/* done gets the pull, through the mailbox, and destroys it. */
	struct mailbox *reply_to;
	loop_task *done;
	void *asker;       /* only the mailbox's thread touches it */
	bool other_layout; /* a peer holds the first block that is still lacking in another layout
	                    */
	size_t brought;    /* leading blocks that have been here, though some may have gone again */
	bool store_failed; /* so the next one could not be kept */
};

struct puller *puller_create(struct loop *control, struct store *store,
                             const struct settings *settings, const struct block_hooks *hooks);
/* Ends every pull. Safe on NULL. */
void puller_destroy(struct puller *puller);

void puller_report(const struct puller *puller, Kvy__Heartbeat *heartbeat);
/* Whether a transfer is under way, or waits for a thread or for its next poll of a prefiller. */
bool puller_is_busy(const struct puller *puller);

/* With room for count keys and hints; NULL when the owner has its share under way. From any thread.
 */
struct block_pull *pull_create(struct puller *puller, const struct store_owner *owner,
                               size_t count);
/* From any thread. */
void pull_start(struct block_pull *pull);
void pull_destroy(struct block_pull *pull);

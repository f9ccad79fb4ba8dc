/* Which peer takes the chains that a worker offers, and which of their blocks it is sent. */
#pragma once

#include "frontend/state/cluster.h"

#define MAX_COPY_FAILURES 3 /* in a row; the peer is then passed over */

struct copy_question {
	const Kvy__Offer *offer; /* with valid chains */
	const struct node *source;
	const Kvy__Tenant *tenant;
	struct directory_chain blocks; /* the chains' hints, in their order */
};

struct copy_choice {
	/* For each block. */
	bool *held; /* a peer that will stay has it, and all before it */
	bool *sent; /* it is to be in the order */

	const struct node *target; /* NULL when nothing is to be copied */
	Kvy__Receiver receiver;    /* the target, before the copy */
	uint64_t cost;             /* of the blocks that it lacks */
	/* With a target: if the copy succeeds. */
	Kvy__OfferResult__Outcome outcome;
	const char *shortfall; /* unless that is SETTLED */
};

/*
 * Only active nodes that the tenant may use count. Of those with room, it prefers in this order:
 * fewer failures, room for all of it, a replica that can use the blocks, more of the source's
 * labels, an inbound port, more of the chains already, and more room.
 */
struct copy_choice copy_target_choose(const struct cluster *cluster,
                                      const struct copy_question *question);
void copy_choice_finish(struct copy_choice *choice);

/* Of the admin's labels. It stands for how near the two ends of a copy are. */
size_t count_shared_labels(const struct node *source, const struct node *node);

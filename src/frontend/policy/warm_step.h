/*
 * Where a warm prefix is computed, and which copy of it to order next. Every node that has it sends
 * it on, to one node at a time, so the holders double.
 */
#pragma once

#include "frontend/state/revisions.h"
#include "frontend/state/warm_prefixes.h"

#define WARM_FIRST_NODE_SENDS 2 /* unless no other holder will do */

/* The copies of one prefix to one start of one node. */
struct warm_attempts {
	const struct node *target;
	uint64_t boot;
	const struct node *source; /* of the last one */
	bool is_under_way;
	unsigned failures; /* in a row */
	kvy_time retry_at;
	uint64_t most_blocks; /* that any has left there */
	struct error error;
	UT_hash_handle hh;
};

/* What one frontend has ordered for a prefix. Empty when zeroed. */
struct warm_history {
	struct warm_attempts *attempts;
	unsigned first_node_sends;
};

/* The copies of all prefixes that are under way, by the number of the node. */
struct warm_traffic {
	bool sends[MAX_NODES], receives[MAX_NODES];
};

struct warm_copy {
	const struct node *source, *target;
};

/* Whether the node is to hold a prefix that is not void. */
bool warm_chooses(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                  const struct node *node);
/* Whether it is chosen and, as far as is known, its engine can read the blocks. */
bool warm_is_of_use(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                    const struct node *node);
/* The node with the ready replica that should compute it, or NULL. */
const struct node *warm_choose_prefiller(const struct cluster *cluster,
                                         const Kvy__WarmPrefix *prefix);

enum warm_duty {
	WARM_LEAVE,
	WARM_ADOPT, /* its owner has died */
	WARM_REMOVE,
};

/* What this frontend is to write to a prefix's record. */
enum warm_duty warm_record_duty(const struct cluster *cluster, const struct record *record,
                                kvy_time now, int64_t unix_time);

/* The next copy of a current prefix, or zeros while none can start. */
struct warm_copy warm_step(const struct cluster *cluster, const Kvy__WarmPrefix *prefix,
                           const struct warm_history *history, const struct warm_traffic *traffic,
                           kvy_time now);
void warm_begin_copy(const Kvy__WarmPrefix *prefix, struct warm_history *history,
                     struct warm_traffic *traffic, struct warm_copy copy);

struct warm_outcome {
	const char *error; /* NULL when the target now holds it */
	uint64_t blocks;   /* that it holds */
};

void warm_end_copy(struct warm_history *history, struct warm_traffic *traffic,
                   const struct node *target, struct warm_outcome outcome, kvy_time now);
/* NULL when none was ordered since the node started. */
const struct warm_attempts *warm_attempts_on(const struct warm_history *history,
                                             const struct node *node);
void warm_history_finish(struct warm_history *history);

/* Whether a model fits a node, and what would have to make way. */
#pragma once

#include "frontend/state/nodes.h"
#include "model/room.h"

enum fit {
	FIT_NOW,
	FIT_AFTER_EVICTION,
	FIT_WHEN_IDLE, /* what is in the way is busy, loading, or kept by --min-replicas */
	FIT_NEVER,
};

/* Sets *victim, unless that is NULL, for FIT_AFTER_EVICTION; and why for anything but FIT_NOW. */
enum fit fit_check(const struct node *node, const Kvy__Model *model, const Kvy__Replica **victim,
                   struct error *why);

/* Whether the node runs the model or is about to, and is not draining. */
bool fit_hosts(const struct node *node, const Kvy__Model *model);
size_t fit_count_hosts(const struct frontend *frontend, const Kvy__Model *model);

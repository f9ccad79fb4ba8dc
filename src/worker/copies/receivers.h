/* The peers that a worker has offered chains to, as the frontends have described them. */
#pragma once

#include "control.pb-c.h"

#include <stdbool.h>

#define MAX_RECEIVERS 1024 /* a further one counts as new each time */

/* Starts zeroed. */
struct receivers {
	Kvy__Receiver **items;
	size_t count;
};

/* Adds it, or replaces the one of its name. Safe on NULL. */
void receivers_note(struct receivers *receivers, const Kvy__Receiver *receiver);
/* Takes cost from the room that a tenant with a quota has on the node. */
void receivers_charge(struct receivers *receivers, const char *node, const Kvy__Tenant *tenant,
                      uint64_t cost);
bool receivers_have_failures(const struct receivers *receivers);
void receivers_clear(struct receivers *receivers);

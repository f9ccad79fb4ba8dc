/* The prefixes of `cache warm`: which nodes are to hold each, and what those report. */
#pragma once

#include "frontend/state/cluster.h"

#define MAX_WARM_PREFIXES 1024

enum warm_validity {
	WARM_CURRENT,
	WARM_OUTDATED, /* the model has changed since, and a rollback may undo that */
	WARM_VOID,     /* its tenant was purged or removed, or its model removed */
};

/* Of a prefix on a node that is to hold it. */
enum warm_state {
	WARM_HELD,
	WARM_MISSING,
	WARM_UNREPORTED, /* the node has yet to get its table */
	WARM_OVER_SHARE,
	WARM_OVER_QUOTA,
	WARM_OTHER_LAYOUT,
	WARM_OLD_WORKER,
	WARM_AWAY, /* offline, or draining without it */
};

const Kvy__WarmPrefix *cluster_warm_prefix(const struct cluster *cluster,
                                           uint64_t id); /* or NULL */
enum warm_validity warm_validity(const struct cluster *cluster, const Kvy__WarmPrefix *prefix);

/* By the selector, or else the model's. The tenant's own selector is the caller's to check. */
bool warm_selects(const Kvy__WarmPrefix *prefix, const Kvy__Model *model, const struct node *node);
enum warm_state warm_state_on(const Kvy__WarmPrefix *prefix, const struct node *node);
/* Whether the node can send it, be it protected there or not. */
bool warm_is_held_on(const Kvy__WarmPrefix *prefix, const struct node *node);

/* Chooses the node for a load, and starts it or makes room for it. */
#pragma once

#include "frontend/state/nodes.h"

/* How near a node is to running a model's current spec, best first. */
enum standing {
	STANDING_LOADING,
	STANDING_COLD,
	STANDING_SETTLING, /* an unload or a crash comes first */
	STANDING_CROWDED,  /* it fits after an eviction */
	STANDING_JUST_FAILED,
	STANDING_BUSY,
	STANDING_UNFIT,
};

struct wish {
	const Kvy__Model *model;
	const char *pinned;        /* the only node that will do; NULL or empty for any */
	bool insist;               /* retry a failed load without the back-off */
	bool another;              /* leave out the nodes that already have it */
	const Kvy__Tenant *tenant; /* whose selector applies; or NULL */
};

struct choice {
	struct node *node; /* NULL for STANDING_UNFIT */
	enum standing standing;
	const struct record *job; /* or NULL */
	const Kvy__Replica *victim;
};

/* Every frontend makes the same choice, so that they share one job. */
struct choice placement_choose(const struct frontend *frontend, const struct wish *wish);
/* Takes the next step towards the load, if there is one to take. */
void placement_pursue(const struct wish *wish, const struct choice *choice);
/* Why each node will not do. */
void placement_explain(const struct frontend *frontend, const struct wish *wish,
                       struct error *error);

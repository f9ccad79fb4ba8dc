/* Chooses the node for a load, and starts it or makes room for it. */
#pragma once

#include "frontend/state/nodes.h"

/* How near a node is to running a model's current spec, best first. */
enum placement_rank {
	RANK_LOADING,
	RANK_COLD,
	RANK_SETTLING, /* an unload or a crash comes first */
	RANK_CROWDED,  /* it fits after an eviction */
	RANK_JUST_FAILED,
	RANK_BUSY,
	RANK_UNFIT,
};

struct placement_request {
	const Kvy__Model *model;
	const char *pinned;        /* the only node that will do; NULL or empty for any */
	bool insist;               /* retry a failed load without the back-off */
	bool another;              /* leave out the nodes that already have it */
	const Kvy__Tenant *tenant; /* whose selector applies; or NULL */
};

struct placement {
	struct node *node; /* NULL for RANK_UNFIT */
	enum placement_rank rank;
	const struct record *job; /* or NULL */
	const Kvy__Replica *victim;
};

/* Every frontend makes the same choice, so that they share one job. */
struct placement placement_choose(const struct frontend *frontend,
                                  const struct placement_request *request);
/* Takes the next step towards the load, if there is one to take. */
void placement_pursue(const struct placement_request *request, const struct placement *choice);
/* Why each node will not do. */
void placement_explain(const struct frontend *frontend, const struct placement_request *request,
                       struct error *error);

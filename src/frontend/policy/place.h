/* Chooses the node for a load, and starts it or makes room for it. */
#pragma once

#include "frontend/policy/actions.h"
#include "frontend/policy/preference.h"

/* How near a node is to running a model, best first. */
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
	kvy_time now;
	const char *pinned;        /* the only node that will do; NULL or empty for any */
	const Kvy__Tenant *tenant; /* whose selector applies; or NULL */
	bool insist;               /* retry a failed load without the back-off */
	bool another;              /* leave out the nodes that already have it */
	bool urgent;               /* see struct eviction_claim */
	bool for_prefill; /* among the prefill selector's nodes, in place of those that serve */
	bool is_optional; /* it evicts nothing, and takes only room that nobody else awaits */
	const struct node_preference *preferred; /* or NULL */
	bool only_preferred;
	const char *feature; /* see features.h; or NULL */
};

struct placement {
	struct node *node; /* NULL when no node will do */
	enum placement_rank rank;
	struct job_status job;
	const Kvy__Replica *victim;
	bool lacks_free_memory; /* as measured, so the node is a last resort */
};

/* Every frontend makes the same choice, so that they share one job. */
struct placement placement_choose(const struct cluster *cluster,
                                  const struct placement_request *request);
/* The same for one node, whatever --max-replicas says. Sets why for RANK_BUSY and RANK_UNFIT. */
struct placement placement_on(const struct cluster *cluster, struct node *node,
                              const struct placement_request *request, struct error *why);
/* Takes the next step towards the load, if there is one to take. */
void placement_pursue(const struct cluster *cluster, const struct placement_request *request,
                      const struct placement *choice, struct actions *actions);
/* Why each node will not do. */
void placement_explain(const struct cluster *cluster, const struct placement_request *request,
                       struct error *error);

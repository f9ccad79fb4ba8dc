/* Whether a model fits a node, and what would have to make way. */
#pragma once

#include "frontend/state/revisions.h"
#include "model/room.h"

enum fit {
	FIT_NOW,
	FIT_CROWDED, /* other replicas are in the way */
	FIT_NEVER,
};

/* What a load may evict, beyond idle models. */
struct eviction_claim {
	bool urgent; /* also a model that is only between two requests */
	/* It chose the node itself, so it evicts nothing that another has used in the last minute.
	 */
	const Kvy__Tenant *pinning_tenant;
	bool by_measurement; /* until the measured free memory is enough too */
};

/* order is from order_for(). Sets why, unless that is NULL, for anything but FIT_NOW. */
enum fit fit_check(const struct node *node, const Kvy__Model *order, struct error *why);
/* Whether an order that fits now also fits the memory that the node has measured to be free. */
bool fit_has_free_memory(const struct node *node, const Kvy__Model *order);
/*
 * The first replica to evict from a crowded node; NULL when what is in the way is busy, loading or
 * kept by --min-replicas.
 */
const Kvy__Replica *fit_find_victim(const struct cluster *cluster, const struct node *node,
                                    const Kvy__Model *order, struct eviction_claim claim,
                                    kvy_time now);

/* Whether the node has the labels of either of the model's selectors. */
bool fit_is_selected(const struct node *node, const Kvy__Model *model);
/* Whether the node runs the model or is about to, and is not draining. */
bool fit_hosts(const struct cluster *cluster, const struct node *node, const Kvy__Model *model);
/* Leaves out those that only prefill. */
size_t fit_count_hosts(const struct cluster *cluster, const Kvy__Model *model);

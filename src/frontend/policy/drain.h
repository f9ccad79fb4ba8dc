/* Replaces the replicas of a node that is draining. */
#pragma once

#include "base/words.h"
#include "frontend/policy/actions.h"

struct drain_plan {
	/* A node that is loading a replacement or making room for one, and the model; or NULL. */
	const struct node *awaited;
	const Kvy__Model *model;
	struct words unreplaced; /* models that no other node can take; for words_finish() */
};

/* False when the load of a replacement has failed. */
bool drain_plan(const struct cluster *cluster, const struct node *draining, kvy_time now,
                struct drain_plan *plan, struct actions *actions, struct error *error);

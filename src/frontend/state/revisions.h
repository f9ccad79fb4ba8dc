/* The revisions of a model that may serve: one, or several during a rolling update. */
#pragma once

#include "frontend/state/cluster.h"

#define MAX_SUPERSEDED 4

struct model_revision {
	const Kvy__ModelSpec *spec;
	ProtobufCBinaryData spec_digest;
};

struct model_revisions {
	struct model_revision items[2 + MAX_SUPERSEDED];
	size_t count;
};

/* The current one, then the previous one, then the rest. */
struct model_revisions model_revisions(const Kvy__Model *model);
bool model_has_revision(const Kvy__Model *model, ProtobufCBinaryData spec_digest);
/* What a further replica would run: the current one, unless its update has halted. */
struct model_revision model_target(const Kvy__Model *model);

/* An update is under way, and has not halted. */
bool model_is_updating(const Kvy__Model *model);
bool model_is_halted(const Kvy__Model *model);
/* Whether the update has stopped the node's old replica first, or is about to. */
bool model_is_replacing(const Kvy__Model *model, const char *node);
uint32_t model_max_unavailable(const Kvy__Model *model);
/*
 * Tokens of one request: the least that a ready replica reports, else --context or a command's
 * --max-model-len, else what the model's files state; 0 when unknown.
 */
uint32_t model_context_length(const struct cluster *cluster, const Kvy__Model *model);

/* A ready replica of any of the revisions, the newest first; or NULL. node may be NULL. */
const Kvy__Replica *node_ready_replica(const struct node *node, const Kvy__Model *model);

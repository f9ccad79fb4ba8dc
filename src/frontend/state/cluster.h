/*
 * What one frontend knows of the cluster. It changes only through the cluster_hear_*() functions
 * and cluster_tick(), which do no I/O and take the time as an argument.
 */
#pragma once

#include "frontend/state/directory.h"
#include "frontend/state/nodes.h"
#include "frontend/state/peer_frontends.h"
#include "frontend/state/tenants.h"
#include "frontend/state/token_rates.h"
#include "records/credentials.h"

#define MAX_MODELS 10000
#define MAX_NAME_BYTES 200 /* of a tenant or a model */
#define NATS_LOST "the frontend has lost its connection to NATS"

/* A change that control/ must act on. */
struct node_event {
	enum {
		NODE_CAME_ONLINE,
		NODE_WENT_OFFLINE, /* it may be only slow, and still finish its requests */
		NODE_GONE,         /* nothing that was sent to it will be answered */
		NODE_DUPLICATED,   /* a second worker runs under its name */
	} kind;
	struct node *node;
	const char *why;
	uint64_t boot; /* of the duplicate */
};

/* The frontend's own connection. */
struct nats_status {
	bool connected;
	kvy_duration disconnected_for;
	const char *trouble; /* why no record can be written, or NULL */
};

struct cluster {
	const struct records *records;
	char name[MEMBER_NAME_SIZE]; /* of this frontend; new at every start */

	struct node *nodes;
	struct peer_frontend *peer_frontends;
	struct replica_set *replica_sets;
	struct directory *directory;
	struct tenant_index tenants;
	struct token_rates token_rates;
	struct credentials credentials;
	uint64_t block_hits, block_misses; /* that workers have reported since the start */

	bool connected;
	kvy_time disconnected_since;
	char *trouble; /* as in struct nats_status */
	kvy_time trouble_since;
	kvy_time listening_since; /* with no break in what NATS delivers */
	kvy_time echoed;          /* its own beacon */
	kvy_time ticked;
	kvy_time old_frontend_heard; /* one of 0.1.0; or 0 */

	struct node_event *events; /* whoever acts on them sets the count to 0 */
	size_t event_count;
};

void cluster_init(struct cluster *cluster, const struct records *records, const char *name,
                  kvy_time now);
/* Every request must have ended. Safe on a zeroed cluster. */
void cluster_finish(struct cluster *cluster);

/* Before the record's earlier value is freed. */
void cluster_hear_record(struct cluster *cluster, const struct record *record);
/* Several times a second. */
void cluster_tick(struct cluster *cluster, const struct nats_status *nats, kvy_time now);

/* False while a member that is alive may not have been heard yet. */
bool cluster_is_known(const struct cluster *cluster, kvy_time now);
/* What every worker's table of tenants must have reached. */
uint64_t cluster_tenants_revision(const struct cluster *cluster);
const Kvy__Model *cluster_model(const struct cluster *cluster, const char *name); /* or NULL */
/* As a client names it. An alias costs a look at every model. */
const Kvy__Model *cluster_model_or_alias(const struct cluster *cluster, const char *name);
/* The model's name or alias that differs from this at most in case; or NULL. */
const char *model_name_like(const Kvy__Model *model, const char *name);

void cluster_add_event(struct cluster *cluster, struct node_event event);

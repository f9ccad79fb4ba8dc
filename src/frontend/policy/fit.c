#include "frontend/policy/fit.h"
#include "base/message.h"
#include "frontend/state/jobs.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/roles.h"
#include "model/fair_queue.h"

#include <sys/param.h>

/* So that a model is not evicted between its load and the request that waited for it. */
#define MIN_IDLE_MS 1000
/* A model in use serves for this long, and as long as its load took, before it gives way. */
#define MIN_TURN (2 * SECOND)

struct occupant {
	const Kvy__Replica *replica;
	uint64_t idle_ms; /* 0 when it must stay */
	bool evicted;
	bool is_leaving; /* with no eviction */
};

struct occupants {
	struct occupant items[MAX_REPLICAS];
	size_t count;
	const Kvy__Model *order;
	bool by_measurement;
};

static bool runs_any(const struct node *node, const struct model_revisions *revisions)
{
	for (size_t i = 0; i < revisions->count; i++)
		if (node_runs(node, revisions->items[i].spec_digest))
			return true;
	return false;
}

bool fit_is_selected(const struct node *node, const Kvy__Model *model)
{
	return node_role(node, model) != REPLICA_UNSELECTED;
}

bool fit_hosts(const struct cluster *cluster, const struct node *node, const Kvy__Model *model)
{
	if (!node_is_active(node))
		return false;
	const struct model_revisions revisions = model_revisions(model);
	enum job_state job = job_status(cluster, node, model->spec->name).state;

	return job == JOB_LOADING || job == JOB_WRITING ||
	       (job != JOB_UNLOADING && runs_any(node, &revisions));
}

size_t fit_count_hosts(const struct cluster *cluster, const Kvy__Model *model)
{
	size_t count = 0;

	NODES_EACH (node, cluster)
		count += !node_only_prefills(node, model) && fit_hosts(cluster, node, model);
	return count;
}

static size_t count_ready(const struct cluster *cluster, const struct model_revisions *revisions,
                          size_t enough)
{
	size_t count = 0;

	for (size_t i = 0; i < revisions->count; i++)
		ENDPOINTS_EACH (endpoint, cluster, revisions->items[i].spec_digest)
			if (endpoint->ready && ++count == enough)
				return count;
	return count;
}

/* A load that may yet fail is no reason to evict a replica. */
static bool has_spare_replica(const struct cluster *cluster, const Kvy__Model *model)
{
	const struct model_revisions revisions = model_revisions(model);
	size_t count = 0, least = model->policy->min_replicas;

	/* Most models are at their minimum, and that shows with no look at their jobs. */
	if (least && count_ready(cluster, &revisions, least + 1) <= least)
		return false;
	for (size_t i = 0; least && i < revisions.count; i++) {
		ENDPOINTS_EACH (endpoint, cluster, revisions.items[i].spec_digest) {
			count += endpoint->ready && !node_only_prefills(endpoint->node, model) &&
			         endpoint->replica == node_ready_replica(endpoint->node, model) &&
			         fit_hosts(cluster, endpoint->node, model);
			if (count > least)
				return true;
		}
	}
	return least == 0;
}

static bool has_had_its_turn(const struct node *node, const Kvy__Replica *replica, kvy_time now)
{
	const struct replica_endpoint *endpoint = node_endpoint(node, replica);

	return endpoint && endpoint->ready && candidate_requests(&endpoint->candidate) == 0 &&
	       now - endpoint->ready_since >= MAX(MIN_TURN, duration_of_ms(replica->loading_ms));
}

static bool is_used_by_another(const Kvy__Replica *replica, const Kvy__Tenant *tenant)
{
	for (size_t i = 0; tenant && i < replica->n_recent_tenants; i++)
		if (replica->recent_tenants[i] != tenant_tag(tenant->id.data))
			return true;
	return false;
}

static uint64_t evictable_idleness(const struct cluster *cluster, const struct node *node,
                                   const Kvy__Replica *replica, struct eviction_claim claim,
                                   kvy_time now)
{
	const Kvy__Model *model = cluster_model(cluster, replica->model);
	enum job_state job = job_status(cluster, node, replica->model).state;

	if (!model || job == JOB_UNLOADING)
		return UINT64_MAX;
	if (job == JOB_LOADING || is_used_by_another(replica, claim.pinning_tenant) ||
	    (replica->idle_ms < MIN_IDLE_MS &&
	     !(claim.urgent && has_had_its_turn(node, replica, now))) ||
	    (!node_only_prefills(node, model) && !has_spare_replica(cluster, model)))
		return 0;
	return MAX(replica->idle_ms, 1);
}

/* The order itself stops the model's other replicas, but for the one that it keeps. */
static void list_occupants(const struct node *node, const Kvy__Model *order, bool by_measurement,
                           struct occupants *occupants)
{
	occupants->count = 0;
	occupants->order = order;
	occupants->by_measurement = by_measurement;
	for (size_t i = 0; i < node->heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = node->heartbeat->replicas[i];

		bool stays = replica_is_live(replica) &&
		             (!replica_is_of(replica, order->spec->name) ||
		              bytes_equal(replica->spec_digest, order->previous_digest));

		if (replica->phase != KVY__REPLICA__PHASE__FAILED)
			occupants->items[occupants->count++] =
				(struct occupant){.replica = replica, .is_leaving = !stays};
	}
}

static bool fits_beside(const struct node *node, const struct occupants *occupants,
                        struct error *why)
{
	const Kvy__ModelSpec *spec = occupants->order->spec;
	struct room room = {node->heartbeat->resources, .measured = node->heartbeat->free_memory};
	size_t staying = 0;
	uint64_t devices;

	for (size_t i = 0; i < occupants->count; i++) {
		const struct occupant *occupant = &occupants->items[i];

		if (occupant->evicted || occupant->is_leaving) {
			room_give_back(&room, occupant->replica);
			continue;
		}
		room_take(&room, occupant->replica);
		staying++;
	}
	if (staying >= MAX_REPLICAS)
		return fail(why, "has its limit of %d models", MAX_REPLICAS);
	return room_fits(&room, spec, &devices, why) &&
	       (!occupants->by_measurement || room_has_free_memory(&room, spec, devices));
}

enum fit fit_check(const struct node *node, const Kvy__Model *order, struct error *why)
{
	struct occupants occupants;
	uint64_t devices;

	if (!resources_suit(node->heartbeat->resources, order, why))
		return FIT_NEVER;
	if (node_runs(node, order->spec_digest))
		return FIT_NOW;
	if (!room_fits(&(struct room){.resources = node->heartbeat->resources}, order->spec,
	               &devices, why))
		return FIT_NEVER;
	list_occupants(node, order, false, &occupants);
	return fits_beside(node, &occupants, why) ? FIT_NOW : FIT_CROWDED;
}

bool fit_has_free_memory(const struct node *node, const Kvy__Model *order)
{
	struct occupants occupants;

	if (!node->heartbeat->free_memory || node_runs(node, order->spec_digest))
		return true;
	list_occupants(node, order, true, &occupants);
	return fits_beside(node, &occupants, NULL);
}

static int by_idleness(const void *a, const void *b)
{
	uint64_t left = ((const struct occupant *)a)->idle_ms;
	uint64_t right = ((const struct occupant *)b)->idle_ms;

	return (left > right) - (left < right);
}

/* Evicts all that may go, then spares each that can stay, the most recently used first. */
const Kvy__Replica *fit_find_victim(const struct cluster *cluster, const struct node *node,
                                    const Kvy__Model *order, struct eviction_claim claim,
                                    kvy_time now)
{
	const Kvy__Replica *victim = NULL;
	struct occupants occupants;
	struct occupant *items = occupants.items;

	list_occupants(node, order, claim.by_measurement, &occupants);
	for (size_t i = 0; i < occupants.count; i++) {
		if (!items[i].is_leaving && !replica_is_of(items[i].replica, order->spec->name))
			items[i].idle_ms =
				evictable_idleness(cluster, node, items[i].replica, claim, now);
		items[i].evicted = items[i].idle_ms > 0;
	}
	if (!fits_beside(node, &occupants, NULL))
		return NULL;
	qsort(items, occupants.count, sizeof(*items), by_idleness);
	for (size_t i = 0; i < occupants.count; i++) {
		items[i].evicted = false;
		items[i].evicted = !fits_beside(node, &occupants, NULL);
		if (items[i].evicted)
			victim = items[i].replica;
	}
	return victim;
}

#include "frontend/policy/fit.h"
#include "frontend/control/job_run.h"
#include "frontend/state/replica_set.h"

/* So that a model is not evicted between its load and the request that waited for it. */
#define MIN_IDLE_MS 1000

struct occupant {
	const Kvy__Replica *replica;
	uint64_t idle_ms; /* 0 when it must stay */
	bool evicted;
};

static bool is_live(const Kvy__Replica *replica)
{
	return replica && replica_is_live(replica);
}

bool fit_hosts(const struct node *node, const Kvy__Model *model)
{
	enum job_state job = jobs_state(node, model->spec->name, NULL);

	if (!node->online || node->draining || job == JOB_UNLOADING)
		return false;
	return job == JOB_LOADING || job == JOB_WRITING ||
	       is_live(node_replica(node, model->spec_digest)) ||
	       is_live(node_replica(node, model->previous_digest));
}

size_t fit_count_hosts(const struct frontend *frontend, const Kvy__Model *model)
{
	size_t count = 0;

	NODES_EACH (node, frontend)
		count += fit_hosts(node, model);
	return count;
}

/* A load that has only been ordered is no reason to evict a replica. */
static bool has_spare_replica(const struct frontend *frontend, const Kvy__Model *model)
{
	const ProtobufCBinaryData digests[] = {model->spec_digest, model->previous_digest};
	size_t count = 0, least = model->policy->min_replicas;

	for (size_t i = 0; least && i < COUNT_OF(digests); i++) {
		ENDPOINTS_EACH(endpoint, frontend, digests[i])
		{
			bool counted =
				i > 0 && is_live(node_replica(endpoint->node, model->spec_digest));

			count += !counted && is_live(endpoint->replica) &&
			         fit_hosts(endpoint->node, model);
			if (count > least)
				return true;
		}
	}
	return least == 0;
}

static uint64_t evictable_idleness(const struct node *node, const Kvy__Replica *replica)
{
	const Kvy__Model *model =
		records_value(node->frontend->records, RECORD_MODEL, replica->model, NULL);
	enum job_state job = jobs_state(node, replica->model, NULL);

	if (!model || job == JOB_UNLOADING)
		return UINT64_MAX;
	if (job == JOB_LOADING || replica->idle_ms < MIN_IDLE_MS ||
	    !has_spare_replica(node->frontend, model))
		return 0;
	return replica->idle_ms;
}

static bool fits_beside(const struct node *node, const Kvy__ModelSpec *spec,
                        const struct occupant *occupants, size_t count, struct error *why)
{
	struct room room = {.resources = node->heartbeat->resources};
	uint64_t devices;

	for (size_t i = 0; i < count; i++)
		if (!occupants[i].evicted)
			room_take(&room, occupants[i].replica);
	return room_fits(&room, spec, &devices, why);
}

static int by_idleness(const void *a, const void *b)
{
	uint64_t left = ((const struct occupant *)a)->idle_ms;
	uint64_t right = ((const struct occupant *)b)->idle_ms;

	return (left > right) - (left < right);
}

/* Evicts all that may go, then spares each that can stay, the most recently used first. */
static const Kvy__Replica *find_victim(const struct node *node, const Kvy__Model *model,
                                       struct occupant *occupants, size_t count)
{
	const Kvy__Replica *victim = NULL;
	struct error ignored;

	for (size_t i = 0; i < count; i++) {
		if (!replica_is_of(occupants[i].replica, model->spec->name))
			occupants[i].idle_ms = evictable_idleness(node, occupants[i].replica);
		occupants[i].evicted = occupants[i].idle_ms > 0;
	}
	if (!fits_beside(node, model->spec, occupants, count, &ignored))
		return NULL;
	qsort(occupants, count, sizeof(*occupants), by_idleness);
	for (size_t i = 0; i < count; i++) {
		occupants[i].evicted = false;
		occupants[i].evicted = !fits_beside(node, model->spec, occupants, count, &ignored);
		if (occupants[i].evicted)
			victim = occupants[i].replica;
	}
	return victim;
}

enum fit fit_check(const struct node *node, const Kvy__Model *model, const Kvy__Replica **victim,
                   struct error *why)
{
	const Kvy__Heartbeat *heartbeat = node->heartbeat;
	const Kvy__Replica *found = NULL;
	size_t count = 0;

	if (!resources_suit(heartbeat->resources, model, why))
		return FIT_NEVER;
	if (is_live(node_replica(node, model->spec_digest)))
		return FIT_NOW;
	if (!fits_beside(node, model->spec, NULL, 0, why))
		return FIT_NEVER;
	struct occupant *occupants = xcalloc(heartbeat->n_replicas, sizeof(*occupants));
	for (size_t i = 0; i < heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = heartbeat->replicas[i];

		/*
		 * The order itself stops the model's other replicas, but for a rollover's old one.
		 */
		if (replica_is_live(replica) &&
		    (!replica_is_of(replica, model->spec->name) ||
		     bytes_equal(replica->spec_digest, model->previous_digest)))
			occupants[count++].replica = replica;
	}
	bool now = fits_beside(node, model->spec, occupants, count, why);
	if (!now)
		found = find_victim(node, model, occupants, count);
	free(occupants);
	if (victim)
		*victim = found;
	return now ? FIT_NOW : found ? FIT_AFTER_EVICTION : FIT_WHEN_IDLE;
}

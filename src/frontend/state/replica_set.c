#include "frontend/state/replica_set.h"
#include "model/fair_queue.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

/* Enough to refill the slots that one step of a batch frees, in the tenants' proportions. */
#define MAX_TENANT_STANDBYS 8

static struct replica_set *find_replica_set(const struct cluster *cluster,
                                            ProtobufCBinaryData spec_digest)
{
	struct replica_set *replica_set;

	HASH_FIND(hh, cluster->replica_sets, spec_digest.data, spec_digest.len, replica_set);
	return replica_set;
}

struct replica_endpoint *replica_set_endpoints(const struct cluster *cluster,
                                               ProtobufCBinaryData spec_digest)
{
	const struct replica_set *replica_set = find_replica_set(cluster, spec_digest);

	return replica_set ? replica_set->endpoints : NULL;
}

bool replica_set_serves(const struct cluster *cluster, ProtobufCBinaryData spec_digest)
{
	ENDPOINTS_EACH (endpoint, cluster, spec_digest)
		if (endpoint->ready && endpoint->node->online)
			return true;
	return false;
}

static struct replica_endpoint *endpoint_for(struct cluster *cluster, struct node *node,
                                             ProtobufCBinaryData spec_digest)
{
	struct replica_set *replica_set = find_replica_set(cluster, spec_digest);
	struct replica_endpoint *endpoint;

	LL_FOREACH2 (node->endpoints, endpoint, neighbour)
		if (endpoint->replica_set == replica_set)
			return endpoint;
	if (!replica_set) {
		replica_set = xcalloc(1, sizeof(*replica_set));
		memcpy(replica_set->spec_digest.bytes, spec_digest.data, DIGEST_SIZE);
		HASH_ADD(hh, cluster->replica_sets, spec_digest, DIGEST_SIZE, replica_set);
	}
	endpoint = xmalloc(sizeof(*endpoint));
	*endpoint = (struct replica_endpoint){
		.candidate.node = node->number, .node = node, .replica_set = replica_set};
	memcpy(&endpoint->candidate.name, digest_of(node->name, strlen(node->name)).bytes,
	       sizeof(endpoint->candidate.name));
	DL_APPEND(replica_set->endpoints, endpoint);
	LL_PREPEND2(node->endpoints, endpoint, neighbour);
	return endpoint;
}

static void vacate_all(struct node *node)
{
	for (struct replica_endpoint *endpoint = node->endpoints; endpoint;
	     endpoint = endpoint->neighbour)
		endpoint->replica = NULL;
}

static void remove_vacant(struct cluster *cluster, struct node *node)
{
	for (struct replica_endpoint **link = &node->endpoints, *endpoint; (endpoint = *link);) {
		struct replica_set *replica_set = endpoint->replica_set;

		endpoint->ready &= endpoint->replica != NULL;
		if (endpoint->replica || endpoint->candidate.own) {
			link = &endpoint->neighbour;
			continue;
		}
		*link = endpoint->neighbour;
		DL_DELETE(replica_set->endpoints, endpoint);
		free(endpoint);
		if (!replica_set->endpoints && cluster->replica_sets) {
			HASH_DEL(cluster->replica_sets, replica_set);
			free(replica_set);
		}
	}
}

void replica_set_hear(struct cluster *cluster, struct node *node, kvy_time now)
{
	static const Kvy__Load unknown = KVY__LOAD__INIT;
	const Kvy__Heartbeat *heartbeat = node->heartbeat;

	vacate_all(node);
	for (size_t i = 0; i < heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = heartbeat->replicas[i];

		if (replica->phase == KVY__REPLICA__PHASE__STOPPING) {
			node->freed = now;
			continue;
		}
		struct replica_endpoint *endpoint =
			endpoint_for(cluster, node, replica->spec_digest);
		endpoint->replica = replica;
		if (!endpoint->ready)
			endpoint->ready_since = now;
		endpoint->ready = replica->phase == KVY__REPLICA__PHASE__READY;
		endpoint->candidate.closed = !*heartbeat->data_url;
		endpoint->candidate.pull_rate = heartbeat->pull_rate;
		endpoint->candidate.relay_rate = heartbeat->relay_rate;
		candidate_hear(&endpoint->candidate, replica->load ? replica->load : &unknown, now);
	}
	for (const struct replica_endpoint *endpoint = node->endpoints; endpoint;
	     endpoint = endpoint->neighbour)
		if (!endpoint->replica)
			node->freed = now;
	remove_vacant(cluster, node);
}

void replica_set_forget(struct cluster *cluster, struct node *node)
{
	vacate_all(node);
	remove_vacant(cluster, node);
}

const struct replica_endpoint *node_endpoint(const struct node *node, const Kvy__Replica *replica)
{
	const struct replica_endpoint *endpoint = node->endpoints;

	while (endpoint && endpoint->replica != replica)
		endpoint = endpoint->neighbour;
	return endpoint;
}

bool endpoint_has_room(const struct replica_endpoint *endpoint)
{
	return candidate_requests(&endpoint->candidate) < endpoint->candidate.capacity;
}

bool endpoint_is_open(const struct replica_endpoint *endpoint, const Kvy__Tenant *tenant)
{
	unsigned own = 0;

	if (endpoint_has_room(endpoint))
		return true;
	if (endpoint->standby_count == MAX_STANDBYS ||
	    !(endpoint->candidate.others || endpoint->off_slot))
		return false;
	for (size_t i = 0; tenant && i < endpoint->standby_count; i++)
		own += endpoint->standbys[i] == tenant_tag(tenant->id.data);
	return own < MIN(endpoint->candidate.capacity + 1, MAX_TENANT_STANDBYS);
}

void endpoint_add_standby(struct replica_endpoint *endpoint, const uint8_t *tenant_id)
{
	assert(endpoint->standby_count < MAX_STANDBYS);
	endpoint->standbys[endpoint->standby_count++] = tenant_tag(tenant_id);
}

void endpoint_remove_standby(struct replica_endpoint *endpoint, const uint8_t *tenant_id)
{
	size_t i = 0;

	while (i < endpoint->standby_count && endpoint->standbys[i] != tenant_tag(tenant_id))
		i++;
	assert(i < endpoint->standby_count);
	endpoint->standbys[i] = endpoint->standbys[--endpoint->standby_count];
}

void endpoint_note_backlog(struct replica_endpoint *endpoint, bool has_waiting, kvy_time now)
{
	if (!has_waiting || !endpoint->ready || endpoint_has_room(endpoint))
		endpoint->backlog_since = 0;
	else if (!endpoint->backlog_since)
		endpoint->backlog_since = now;
}

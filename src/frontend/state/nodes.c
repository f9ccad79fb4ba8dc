#include "base/message.h"
#include "frontend/state/cluster.h"
#include "frontend/state/replica_set.h"
#include "model/room.h"

#include <endian.h>
#include <stdio.h>
#include <strings.h>

#define NODE_SILENCE (4 * SECOND)
/* After this much silence, another worker under the same name is taken for a restart. */
#define RIVAL_PROBATION (2 * SECOND)

struct node *cluster_node(const struct cluster *cluster, const char *name)
{
	struct node *node;

	HASH_FIND_STR(cluster->nodes, name, node);
	return node;
}

const Kvy__Node *cluster_member(const struct cluster *cluster, const char *name)
{
	const Kvy__Node *member = records_value(cluster->records, RECORD_NODE, name, NULL);

	return member && !member->removed ? member : NULL;
}

static struct node *add_node(struct cluster *cluster, const char *name)
{
	struct node *node = xcalloc(1, sizeof(*node));

	node->number = (uint16_t)HASH_COUNT(cluster->nodes);
	snprintf(node->name, sizeof(node->name), "%s", name);
	HASH_ADD_STR(cluster->nodes, name, node);
	return node;
}

static void set_offline(struct cluster *cluster, struct node *node, const char *why)
{
	if (!node->online)
		return;
	node->online = false;
	node->has_tenants = false;
	directory_forget_node(cluster->directory, node->number);
	cluster_add_event(cluster, (struct node_event){NODE_WENT_OFFLINE, node, .why = why});
}

static void set_gone(struct cluster *cluster, struct node *node, const char *why)
{
	set_offline(cluster, node, why);
	cluster_add_event(cluster, (struct node_event){NODE_GONE, node, .why = why});
}

static bool vouches_for(const Kvy__Node *member, const Kvy__Heartbeat *heartbeat)
{
	return member && !member->removed && bytes_equal(member->public_key, heartbeat->public_key);
}

void nodes_follow_record(struct cluster *cluster, const struct record *record)
{
	const Kvy__Node *member = record->value;
	struct node *node = member ? cluster_node(cluster, member->name) : cluster->nodes;

	while (!member && node && node->record != record)
		node = node->hh.next;
	if (!node)
		return;
	node->record = member ? record : NULL;
	if (vouches_for(member, node->heartbeat))
		node->draining = member->draining || node->heartbeat->draining;
	else if (node->online || node->requests)
		set_gone(cluster, node, "its credentials were revoked");
}

static bool is_well_formed(const Kvy__Heartbeat *heartbeat)
{
	for (size_t i = 0; i < heartbeat->n_replicas; i++)
		if (!heartbeat->replicas[i]->budget ||
		    heartbeat->replicas[i]->spec_digest.len != DIGEST_SIZE)
			return false;
	return heartbeat->resources && heartbeat->n_replicas <= MAX_REPLICAS;
}

/* Every frontend must judge alike, whichever of the two it heard first. */
static bool is_older(const Kvy__Heartbeat *one, const Kvy__Heartbeat *other)
{
	return one->started != other->started ? one->started < other->started
	                                      : one->boot < other->boot;
}

/*
 * For a heartbeat of another boot than the node's. Two workers are both alive only if the node's
 * own is heard between two heartbeats of its rival.
 */
static bool takes_over(struct cluster *cluster, struct node *node, const Kvy__Heartbeat *rival,
                       kvy_time now)
{
	const Kvy__Heartbeat *own = node->heartbeat;

	if (!node->online || now - node->heard > RIVAL_PROBATION || !own->instance ||
	    !rival->instance)
		return true;
	if (own->instance == rival->instance)
		return rival->started >= own->started;
	bool is_watched = node->rival_boot && now - node->rival_heard <= RIVAL_PROBATION;
	if (rival->leaving || (is_watched && node->rival_boot != rival->boot))
		return false;
	bool both_alive = is_watched && node->heard > node->rival_heard;
	bool wins = both_alive && is_older(rival, own);

	node->rival_boot = wins ? 0 : rival->boot;
	node->rival_heard = now;
	if (both_alive)
		cluster_add_event(cluster, (struct node_event){NODE_DUPLICATED, node,
		                                               .boot = (wins ? own : rival)->boot});
	return wins;
}

static void count_blocks(struct cluster *cluster, const Kvy__Heartbeat *before,
                         const Kvy__Heartbeat *after)
{
	if (before->block_hits > after->block_hits || before->block_misses > after->block_misses)
		return;
	cluster->block_hits += after->block_hits - before->block_hits;
	cluster->block_misses += after->block_misses - before->block_misses;
}

struct node *cluster_hear_heartbeat(struct cluster *cluster, const char *name,
                                    Kvy__Heartbeat *heartbeat, kvy_time now)
{
	struct node *node = cluster_node(cluster, name);
	const struct record *record =
		node ? node->record : records_find(cluster->records, RECORD_NODE, name, NULL);
	const Kvy__Node *member = record ? record->value : NULL;
	bool restarted = node && node->heartbeat->boot != heartbeat->boot;

	if (!is_well_formed(heartbeat) || !vouches_for(member, heartbeat) ||
	    (!node && HASH_COUNT(cluster->nodes) == MAX_NODES) ||
	    (restarted && !takes_over(cluster, node, heartbeat, now))) {
		message_free(heartbeat);
		return NULL;
	}
	if (!node)
		node = add_node(cluster, name);
	else if (restarted)
		set_gone(cluster, node, "it has restarted");
	else
		count_blocks(cluster, node->heartbeat, heartbeat);
	message_free(node->heartbeat);
	node->record = record;
	node->heartbeat = heartbeat;
	node->heard = now;
	node->draining = member->draining || heartbeat->draining;
	replica_set_hear(cluster, node, now);
	if (heartbeat->leaving) {
		set_gone(cluster, node, "it is shutting down");
	} else if (!node->online) {
		node->online = true;
		cluster_add_event(cluster, (struct node_event){NODE_CAME_ONLINE, .node = node});
	}
	return node;
}

void cluster_hear_bounce(struct cluster *cluster, const char *name)
{
	struct node *node = cluster_node(cluster, name);

	if (node)
		set_gone(cluster, node, "it is not connected to NATS");
}

void nodes_tick(struct cluster *cluster, bool paused, kvy_time now)
{
	NODES_EACH (node, cluster) {
		if (paused && node->online)
			node->heard = now;
		if (now - node->heard > NODE_SILENCE)
			set_offline(cluster, node, "its heartbeats have stopped");
	}
}

void nodes_finish(struct cluster *cluster)
{
	struct node *node, *next;

	TABLE_DRAIN (cluster->nodes, node, next) {
		replica_set_forget(cluster, node);
		message_free(node->heartbeat);
		free(node);
	}
}

const Kvy__Node *node_member(const struct node *node)
{
	return node && node->record ? node->record->value : NULL;
}

bool node_is_admitted(const struct node *node)
{
	return node && vouches_for(node_member(node), node->heartbeat);
}

bool cluster_needs_gguf(const struct cluster *cluster)
{
	bool heard = false;

	NODES_EACH (node, cluster) {
		const Kvy__Resources *resources = node->heartbeat->resources;

		if (!node_is_admitted(node))
			continue;
		/* A worker of 0.1.0 sets neither runs_llama_server nor needs_gguf. */
		if (!resources->needs_gguf &&
		    (resources->has_builtin || resources->runs_llama_server))
			return false;
		heard = true;
	}
	return heard;
}

bool node_is_active(const struct node *node)
{
	return node && node->online && !node->draining;
}

const char *node_state(const struct node *node)
{
	if (!node || !node->online)
		return "offline";
	if (node->draining)
		return "draining";
	return node->has_tenants ? "ready" : "joining";
}

const Kvy__Replica *node_replica(const struct node *node, ProtobufCBinaryData spec_digest)
{
	for (size_t i = 0; node && i < node->heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = node->heartbeat->replicas[i];

		if (replica->phase != KVY__REPLICA__PHASE__STOPPING &&
		    bytes_equal(replica->spec_digest, spec_digest))
			return replica;
	}
	return NULL;
}

bool node_runs(const struct node *node, ProtobufCBinaryData spec_digest)
{
	const Kvy__Replica *replica = node_replica(node, spec_digest);

	return replica && replica_is_live(replica);
}

bool node_serves(const struct node *node, ProtobufCBinaryData spec_digest)
{
	const Kvy__Replica *replica = node_replica(node, spec_digest);

	return replica && node->online && replica->phase == KVY__REPLICA__PHASE__READY;
}

bool replica_is_of(const Kvy__Replica *replica, const char *model)
{
	return strcasecmp(replica->model, model) == 0;
}

bool node_has_model(const struct node *node, const char *model)
{
	for (size_t i = 0; node && i < node->heartbeat->n_replicas; i++)
		if (replica_is_of(node->heartbeat->replicas[i], model))
			return true;
	return false;
}

const Kvy__Replica *node_other_replica(const struct node *node, const char *model,
                                       ProtobufCBinaryData spec_digest)
{
	for (size_t i = 0; node && i < node->heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = node->heartbeat->replicas[i];

		if (replica_is_live(replica) && replica_is_of(replica, model) &&
		    !bytes_equal(replica->spec_digest, spec_digest))
			return replica;
	}
	return NULL;
}

bool node_holds_checkpoint(const struct node *node, const Kvy__ModelSpec *spec)
{
	uint64_t start;

	if (!node || spec->revision.len != DIGEST_SIZE)
		return false;
	memcpy(&start, spec->revision.data, sizeof(start));
	for (size_t i = 0; i < node->heartbeat->n_checkpoints; i++)
		if (node->heartbeat->checkpoints[i] == be64toh(start))
			return true;
	return false;
}

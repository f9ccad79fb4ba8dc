#include "frontend/state/nodes.h"
#include "base/log.h"
#include "base/message.h"
#include "base/words.h"
#include "frontend/control/directory_sync.h"
#include "frontend/observe/monitor.h"
#include "frontend/state/replica_set.h"
#include "model/room.h"

#include <strings.h>

#define NODE_SILENCE (4 * SECOND)
#define FRONTEND_SILENCE (8 * SECOND)
#define OWN_PAUSE (2 * SECOND)
#define DISCOVERY_TIME (2 * SECOND)

struct peer_frontend {
	char name[MEMBER_NAME_SIZE];
	kvy_time heard;
	UT_hash_handle hh;
};

struct node *fleet_node(const struct frontend *frontend, const char *name)
{
	struct node *node;

	HASH_FIND_STR(frontend->nodes, name, node);
	return node;
}

static struct node *add_node(struct frontend *frontend, const char *name)
{
	struct node *node = xcalloc(1, sizeof(*node));

	node->frontend = frontend;
	node->record = records_find(frontend->records, RECORD_NODE, name, NULL);
	node->number = (uint16_t)HASH_COUNT(frontend->nodes);
	snprintf(node->name, sizeof(node->name), "%s", name);
	HASH_ADD_STR(frontend->nodes, name, node);
	return node;
}

static void set_offline(struct node *node, const char *why)
{
	if (!node->online)
		return;
	log_info("node %s is offline: %s", node->name, why);
	node->online = false;
	node->has_tenants = false;
	directory_sync_forget(node);
	frontend_changed(node->frontend);
}

/* Silence alone is not this: a node that was only slow may still finish its requests. */
static void set_gone(struct node *node, const char *why)
{
	set_offline(node, why);
	bus_drop_peer(node->frontend->bus, node->name, why);
}

static bool vouches_for(const Kvy__Node *member, const Kvy__Heartbeat *heartbeat)
{
	return member && !member->removed && bytes_equal(member->public_key, heartbeat->public_key);
}

const Kvy__Node *fleet_member(const struct frontend *frontend, const char *name)
{
	const Kvy__Node *member = records_value(frontend->records, RECORD_NODE, name, NULL);

	return member && !member->removed ? member : NULL;
}

bool fleet_is_admitted(const struct node *node)
{
	return node && vouches_for(node->record->value, node->heartbeat);
}

static void follow_record(struct node *node)
{
	const Kvy__Node *member = node->record->value;

	if (fleet_is_admitted(node)) {
		node->draining = member->draining || node->heartbeat->draining;
		return;
	}
	free(node->certificate);
	node->certificate = NULL;
	if (node->online || node->requests)
		set_gone(node, "its credentials were revoked");
}

void fleet_follow_records(struct frontend *frontend)
{
	NODES_EACH (node, frontend)
		follow_record(node);
}

static bool is_well_formed(const Kvy__Heartbeat *heartbeat)
{
	for (size_t i = 0; i < heartbeat->n_replicas; i++)
		if (!heartbeat->replicas[i]->budget ||
		    heartbeat->replicas[i]->spec_digest.len != DIGEST_SIZE)
			return false;
	return heartbeat->resources && heartbeat->n_replicas <= MAX_REPLICAS;
}

void fleet_hear_heartbeat(struct frontend *frontend, const char *name, const void *data,
                          size_t size)
{
	Kvy__Heartbeat *heartbeat = message_unpack(&kvy__heartbeat__descriptor, data, size);
	struct node *node = fleet_node(frontend, name);

	if (!heartbeat || !is_well_formed(heartbeat) ||
	    !vouches_for(node ? node->record->value : fleet_member(frontend, name), heartbeat) ||
	    (!node && HASH_COUNT(frontend->nodes) == MAX_NODES)) {
		message_free(heartbeat);
		return;
	}
	if (!node)
		node = add_node(frontend, name);
	else if (node->heartbeat->boot != heartbeat->boot)
		set_gone(node, "it has restarted");
	monitor_hear(frontend, node->heartbeat, heartbeat);
	message_free(node->heartbeat);
	node->heartbeat = heartbeat;
	replica_set_hear(node);
	node->heard = clock_now();
	if (heartbeat->leaving) {
		set_gone(node, "it is shutting down");
		return;
	}
	if (!node->online)
		log_info("node %s is online, with kvyard %.20s", name, heartbeat->version);
	if (!node->online || frontend->waiters || frontend->drives)
		frontend_changed(frontend);
	node->online = true;
	follow_record(node);
	directory_sync_check(node);
}

void fleet_hear_bounce(struct frontend *frontend, const char *name)
{
	struct node *node = fleet_node(frontend, name);

	if (node)
		set_gone(node, "it is not connected to NATS");
}

void fleet_hear_beacon(struct frontend *frontend, const char *name)
{
	struct peer_frontend *peer_frontend;

	HASH_FIND_STR(frontend->peer_frontends, name, peer_frontend);
	if (!peer_frontend) {
		peer_frontend = xcalloc(1, sizeof(*peer_frontend));
		snprintf(peer_frontend->name, sizeof(peer_frontend->name), "%s", name);
		HASH_ADD_STR(frontend->peer_frontends, name, peer_frontend);
	}
	peer_frontend->heard = clock_now();
	if (strcmp(name, frontend->name) == 0)
		frontend->echoed = peer_frontend->heard;
}

bool fleet_is_known(const struct frontend *frontend)
{
	return clock_now() - frontend->listening_since > DISCOVERY_TIME;
}

bool fleet_frontend_is_dead(const struct frontend *frontend, const char *name)
{
	struct peer_frontend *peer_frontend;

	HASH_FIND_STR(frontend->peer_frontends, name, peer_frontend);
	return fleet_is_known(frontend) &&
	       (!peer_frontend || clock_now() - peer_frontend->heard > FRONTEND_SILENCE);
}

const char *fleet_other_frontend(const struct frontend *frontend, char *const *except, size_t count)
{
	for (const struct peer_frontend *other = frontend->peer_frontends; other;
	     other = other->hh.next)
		if (strcmp(other->name, frontend->name) != 0 &&
		    !words_contain(except, count, other->name) &&
		    !fleet_frontend_is_dead(frontend, other->name))
			return other->name;
	return NULL;
}

/* While this process stood still it could hear nobody, which is not their silence. */
static void excuse_pause(struct frontend *frontend, kvy_time now)
{
	NODES_EACH (node, frontend)
		if (node->online)
			node->heard = now;
	for (struct peer_frontend *other = frontend->peer_frontends; other; other = other->hh.next)
		if (frontend->reconciled - other->heard <= FRONTEND_SILENCE)
			other->heard = now;
}

void fleet_reconcile(struct frontend *frontend)
{
	kvy_time now = clock_now();

	if (now - frontend->reconciled > OWN_PAUSE)
		excuse_pause(frontend, now);
	frontend->reconciled = now;
	if (!bus_is_connected(frontend->bus) || now - frontend->echoed > OWN_PAUSE)
		frontend->listening_since = now;
	NODES_EACH (node, frontend)
		if (now - node->heard > NODE_SILENCE)
			set_offline(node, "its heartbeats have stopped");
}

void fleet_finish(struct frontend *frontend)
{
	struct peer_frontend *peer_frontend, *next_peer_frontend;
	struct node *node, *next_node;

	TABLE_DRAIN (frontend->nodes, node, next_node) {
		replica_set_forget(node);
		message_free(node->heartbeat);
		free(node->certificate);
		free(node);
	}
	TABLE_DRAIN (frontend->peer_frontends, peer_frontend, next_peer_frontend)
		free(peer_frontend);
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

bool fleet_serves(const struct frontend *frontend, ProtobufCBinaryData spec_digest)
{
	NODES_EACH (node, frontend)
		if (node_serves(node, spec_digest))
			return true;
	return false;
}

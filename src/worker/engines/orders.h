/* What an order does to the replicas of a worker, and which of them a heartbeat lists. Pure. */
#pragma once

#include "model/room.h"

/* Beside MAX_REPLICAS live ones, as many may be stopping or have failed. */
#define MAX_KEPT_REPLICAS (2 * (size_t)MAX_REPLICAS)

/* The room that was found for a replica. */
struct replica_room {
	uint64_t devices, shared_devices;
	uint64_t allowance;    /* bytes that the built-in engine may take */
	bool needs_freed_room; /* some is still held by replicas that are stopping */
};

/* A worker's replicas, oldest first. */
struct replica_list {
	Kvy__Replica *items[MAX_KEPT_REPLICAS];
	size_t count;
};

bool order_is_valid(const Kvy__Order *order);
/*
 * Whether the order ends this replica. It keeps the revision that it loads and the one that it
 * names as previous, but a newer order retries a replica that has failed.
 */
bool order_displaces(const Kvy__Order *order, const Kvy__Replica *replica);
/* Whether this replica is what the order loads, so that nothing new has to start. */
bool order_adopts(const Kvy__Order *order, const Kvy__Replica *replica);
/* Finds room for the order's new replica, before a byte is staged. The error has no subject.
 * measured may be NULL. */
bool order_find_room(const Kvy__Order *order, const Kvy__Resources *resources,
                     const Kvy__FreeMemory *measured, const struct replica_list *replicas,
                     struct replica_room *room, struct error *error);

/* Cuts it to the MAX_REPLICAS that a heartbeat may list: failed ones go first, then stopping. */
void replica_list_trim(struct replica_list *replicas);

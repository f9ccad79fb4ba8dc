/*
 * What a data loop has served since the control loop last looked. Each loop has its own, so only
 * that look ever waits for the lock.
 */
#pragma once

#include "base/table.h"
#include "block/identity.h"

#include <pthread.h>

#define STATS_STATUSES (KVY_UNKNOWN + 1)

enum stats_protocol {
	STATS_LINK,
	STATS_RESP,
	STATS_PROTOCOLS
};

enum found_in {
	FOUND_IN_RAM,
	FOUND_ON_DISK,
	FOUND_ON_PEER,
	FOUND_PLACES
};

struct block_stats {
	uint8_t tenant_id[TENANT_ID_SIZE];
	uint64_t hits[STATS_PROTOCOLS][FOUND_PLACES];
	uint64_t misses[STATS_PROTOCOLS][STATS_STATUSES];
	uint64_t puts[STATS_PROTOCOLS][STATS_STATUSES];
	uint64_t read_bytes, written_bytes, peer_read_bytes;
	UT_hash_handle hh;
};

struct block_stats_table {
	pthread_mutex_t lock;
	struct block_stats *by_tenant;
};

typedef void block_stats_visitor(void *context, const struct block_stats *stats);

/* Locks them until block_stats_unlock(). */
struct block_stats *block_stats_lock(struct block_stats_table *table,
                                     const uint8_t tenant_id[TENANT_ID_SIZE]);
void block_stats_unlock(struct block_stats_table *table);
/* Empties them. visit may be NULL. */
void block_stats_drain(struct block_stats_table *table, block_stats_visitor *visit, void *context);

struct block_connection;
/* Counts the connection's operation, if it has one that is not yet counted. */
void op_add_to_stats(struct block_connection *connection);

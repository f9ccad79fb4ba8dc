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
	uint64_t read_bytes, written_bytes, lent_bytes;
	UT_hash_handle hh;
};

struct tallies {
	pthread_mutex_t lock;
	struct block_stats *table;
};

typedef void block_stats_visitor(void *context, const struct block_stats *tally);

/* Locks them until tallies_close(). */
struct block_stats *tallies_open(struct tallies *tallies, const uint8_t tenant_id[TENANT_ID_SIZE]);
void tallies_close(struct tallies *tallies);
/* Empties them. visit may be NULL. */
void tallies_drain(struct tallies *tallies, block_stats_visitor *visit, void *context);

struct connection;
/* Counts the connection's job, if it has one that is not yet counted. */
void tally_job(struct connection *connection);

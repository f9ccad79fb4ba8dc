/*
 * Keys that can be set again and deleted, over a store whose blocks never change. Thread-safe: one
 * lock orders the reads and writes of keys, and no value is copied or checked under it.
 */
#pragma once

#include "base/clock.h"
#include "worker/resp/value.h"
#include "worker/resp/write_times.h"

#define MAX_WRITE_TIMES 262144
#define HOLD_TIME (10 * SECOND)

/* A tenant's share of the keyspace. It lasts as long as that does. */
struct resp_tenant {
	uint8_t tenant_id[TENANT_ID_SIZE];
	struct write_time_list write_times;
	_Atomic uint64_t hits, misses, dropped_sets;
	atomic_size_t connections;
	atomic_size_t buffered; /* bytes, by its connections */
	UT_hash_handle hh;
};

struct resp_key {
	struct resp_tenant *tenant;
	struct store_owner owner;
	struct block_name name;
};

struct resp_found {
	struct resp_value *value; /* for the caller to release */
	bool later;               /* it is on disk, and the waiter tells when it can be read */
	bool promised;            /* by an EXISTS */
	uint64_t written;         /* the key's write time */
};

struct resp_keyspace *keyspace_create(struct store *store);
void keyspace_destroy(struct resp_keyspace *keyspace);
struct resp_tenant *keyspace_tenant(struct resp_keyspace *keyspace,
                                    const uint8_t tenant_id[TENANT_ID_SIZE]);

/* A read that `collects` ends one hold on the value. Writes *found only on KVY_OK. */
kvy_status keyspace_find(struct resp_keyspace *keyspace, const struct resp_key *key, bool collects,
                         const struct store_waiter *waiter, struct resp_found *found);
/* Whether an intact value has neither expired nor been outdated by a write on this worker. */
bool keyspace_accepts(struct resp_keyspace *keyspace, const struct resp_found *found,
                      const struct value_trailer *trailer);
/* Removes a value that was not accepted, or quarantines one that is damaged. */
void keyspace_discard(struct resp_keyspace *keyspace, const struct resp_key *key,
                      const struct resp_found *found, bool damaged);
/* Keeps the value pinned for one more read, until HOLD_TIME from now or the key's next write. */
void keyspace_hold(struct resp_keyspace *keyspace, const struct resp_key *key,
                   const struct resp_found *found, kvy_time now);
void keyspace_end_holds(struct resp_keyspace *keyspace, kvy_time now);

/*
 * Ends the write, whose payload lacks only its trailer. lifetime is 0 for no expiry. False when
 * the store refuses it; the older value is gone either way.
 */
bool keyspace_set(struct resp_keyspace *keyspace, const struct resp_key *key,
                  struct store_write *write, struct payload *payload, kvy_duration lifetime);
/* Whether this worker held a value. */
bool keyspace_delete(struct resp_keyspace *keyspace, const struct resp_key *key);

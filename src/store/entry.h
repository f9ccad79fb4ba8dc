/* What the store knows of one name of one tenant. */
#pragma once

#include "store/reuse.h"
#include "store/store.h"

#include <string.h>

/* The tiers that have a budget, as array indexes. */
enum level {
	LEVEL_RAM,
	LEVEL_DISK,
	LEVEL_COUNT
};

enum entry_state {
	STATE_ABSENT,  /* kept only because other blocks name it as their parent */
	STATE_WRITING, /* reserved, being written, or durable and not yet synced */
	STATE_COMMITTED,
	STATE_EVICTING, /* removed, but its memory is still being read */
	STATE_QUARANTINED,
};

/* A payload in RAM. The entry that serves it has a reference, as has each pin and write. */
struct copy {
	atomic_uint references;
	atomic_uint claims; /* the references of pins and writes */
	uint32_t run_count;
	struct iovec runs[];
};

/*
 * Every field changes under the store's lock. Those that lookups read, from next_by_name to state,
 * change under the shard's lock as well. The exception is the reuse mark, which lookups write.
 */
struct entry {
	struct entry *next_by_name;
	struct tenant *tenant;
	struct block_name name;
	struct entry *next_by_generation;
	uint64_t generation; /* 0 unless committed */
	struct copy *copy;
	_Atomic uint64_t heir; /* where its last child was, for shard_prefetch_heir() */
	uint32_t size;
	uint32_t checksum;
	atomic_uint used_at;
	atomic_uchar rank;
	uint8_t state;

	bool on_disk : 1;
	bool durable : 1;
	bool quarantined : 1;
	bool queued : 1;         /* for write-behind */
	bool counted_in_ram : 1; /* in its parent's children_in_ram */
	bool stand_in : 1;       /* for a parent that could not be linked; not in the index */
	uint8_t announced : 2;   /* enum store_tier */
	atomic_bool passed_over; /* by write-behind, so a hit offers it again */

	struct entry *parent; /* fixed while committed or being written */
	uint32_t children;
	uint32_t children_in_ram;
	uint32_t candidate_slot[LEVEL_COUNT]; /* counted from 1 */
	uint32_t holds;                       /* copies and queues that point here */
	uint16_t writers;
	uint16_t copies;
};

struct entry_list {
	struct entry **items;
	size_t count, capacity;
};

struct tenant {
	struct store_owner owner;
	atomic_bool live; /* in the current table */
	bool retired;     /* dropped from it; neither holds before the first table */
	bool purged;
	uint64_t max_bytes;
	atomic_uint max_pins;
	uint32_t max_writers;

	atomic_uint pins;
	_Atomic uint64_t claimed; /* RAM that is pinned or reserved, each copy once */
	_Atomic uint64_t max_claimed;
	uint32_t writers;
	uint64_t bytes; /* against its quota: each block and reservation once */
	uint64_t level_bytes[LEVEL_COUNT];
	size_t entries;
	size_t blocks;
	struct entry_list candidates[LEVEL_COUNT]; /* what may be evicted without stranding */
	struct entry *exposed[LEVEL_COUNT];        /* the last victim's parent, if a candidate */
	uint64_t exhausted_round;
	struct reuse_model reuse;
	struct tenant *next;
};

static inline bool same_owner(const struct store_owner *a, const struct store_owner *b)
{
	return a->epoch == b->epoch && memcmp(a->tenant_id, b->tenant_id, TENANT_ID_SIZE) == 0;
}

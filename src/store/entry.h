/* What the store knows of one name of one tenant. */
#pragma once

#include "base/clock.h"
#include "store/reuse.h"
#include "store/store.h"

#include <pthread.h>
#include <string.h>

#define SHARD_BITS 6
#define SHARD_COUNT (1U << SHARD_BITS)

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

/* What the VRAM tier records in an entry, under its own lock. */
enum mirror_flag {
	MIRROR_KNOWN = 1, /* there may be something to forget */
	MIRROR_VALID = 2, /* only a hint */
};

/* A payload in RAM. The entry that serves it has a reference, as has each pin and write. */
struct ram_copy {
	atomic_uint references;
	atomic_uint claims;  /* the references of pins and writes */
	struct iovec runs[]; /* as many as make up its size, which its holders know */
};

/* The lock of its name's shard guards it. Its tenant and name never change. */
struct store_entry {
	struct store_entry *next_by_name;
	struct store_tenant *tenant;
	struct block_name name;
	struct store_entry *next_by_generation;
	uint64_t generation; /* 0 unless committed */
	struct ram_copy *copy;
	uint32_t size;
	uint32_t checksum;
	uint32_t used_at;
	uint8_t rank : 2;
	uint8_t state : 3;
	uint8_t hits : 3;     /* up to STORE_MAX_HITS; see store_list() */
	atomic_uchar mirrors; /* enum mirror_flag */

	bool in_vram : 1; /* it has a kept mirror */
	bool on_disk : 1;
	bool durable : 1;
	bool quarantined : 1;
	bool queued : 1;         /* its block awaits writeback */
	bool in_writeback : 1;   /* which may outlast that block */
	bool brings_parent : 1;  /* into the writeback queue, when its turn comes */
	bool passed_over : 1;    /* by writeback, so a hit offers it again */
	bool counted_in_ram : 1; /* in its parent's children_in_ram */
	bool stand_in : 1;       /* for a parent that could not be linked; not in the index */
	bool loading : 1;        /* so further readers are parked */
	bool foreseen : 1;       /* read-ahead has counted the use that is coming */
	bool kept : 1;           /* by a store_keep() */
	bool was_hit : 1;
	uint8_t announced : 2; /* enum store_tier */

	struct store_entry *parent; /* fixed while committed or being written */
	uint32_t children;
	uint32_t children_in_ram;
	uint32_t candidate_slot[LEVEL_COUNT]; /* counted from 1 */
	uint32_t references;                  /* copies, queues and calls that point here */
	uint16_t writers;
	uint16_t copies;
	struct store_entry *next_in_writeback; /* the disk writer's, while in_writeback */
};

struct entry_list {
	struct store_entry **items;
	size_t count, capacity;
};

/*
 * What one tenant may lose from one tier and shard without stranding. The shard's lock guards it.
 */
struct victim_candidates {
	struct entry_list list;
	struct store_entry *exposed; /* a victim's parent */
};

struct store_tenant {
	struct store_owner owner;
	struct store_tenant *_Atomic next;
	atomic_bool live;    /* in the current table */
	atomic_bool retired; /* dropped from it; neither holds before the first table */
	bool purged;         /* the disk writer's */
	_Atomic uint64_t max_bytes;
	_Atomic uint64_t max_claimed;
	/* Once its claims have kept another tenant out: a lower limit, until that time. Or 0. */
	_Atomic uint64_t restraint;
	_Atomic kvy_time restrained_until;
	atomic_uint max_pins;
	atomic_uint max_writers;
	/* Keeps the counters off the cache line that every lookup reads. */
	uint8_t gap[64];

	atomic_uint pins;
	atomic_uint writers;
	_Atomic uint64_t claimed; /* RAM that is pinned or reserved, each copy once */
	_Atomic uint64_t bytes;   /* against its quota: each block and reservation once */
	_Atomic uint64_t level_bytes[LEVEL_COUNT];
	_Atomic uint64_t kept_in[LEVEL_COUNT]; /* a kept block counts in its lowest level */
	atomic_size_t references;              /* entries, and evictions under way */
	atomic_size_t blocks;

	_Atomic uint64_t searches;
	_Atomic uint64_t candidate_shards[LEVEL_COUNT]; /* a bit for each that has any */
	atomic_uint exposed_shard[LEVEL_COUNT];         /* of the last victim's parent */
	pthread_mutex_t
		surplus_lock; /* a block to another tenant, so two never take the same surplus */
	struct reuse_model reuse;
	struct victim_candidates candidates[SHARD_COUNT][LEVEL_COUNT];
};

static inline struct reuse_mark entry_mark(const struct store_entry *entry)
{
	return (struct reuse_mark){entry->used_at, entry->rank};
}

static inline void entry_set_mark(struct store_entry *entry, struct reuse_mark mark)
{
	entry->used_at = mark.time;
	entry->rank = mark.rank;
}

static inline bool entry_has_mirrors(const struct store_entry *entry)
{
	return entry->mirrors & MIRROR_VALID;
}

static inline bool same_owner(const struct store_owner *a, const struct store_owner *b)
{
	return a->epoch == b->epoch && memcmp(a->tenant_id, b->tenant_id, TENANT_ID_SIZE) == 0;
}

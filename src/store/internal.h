/*
 * What the store's files share. Lookups and reads from RAM take only a shard's lock. All that
 * changes the store takes its lock first, for bookkeeping alone, and then a shard's to publish.
 * The functions here need the store's lock unless they say otherwise.
 */
#pragma once

#include "base/clock.h"
#include "store/arena.h"
#include "store/blockdir.h"
#include "store/index.h"
#include "store/slab.h"
#include "store/vram.h"

#define LOADER_THREADS 4

/* The live tenants in the order of their ids. Immutable. */
struct roster {
	size_t count;
	struct tenant *tenants[];
};

struct store_pin {
	struct entry *entry;
	struct copy *copy; /* NULL until loaded, and after a failed load */
	uint64_t generation;
	uint32_t size;
	uint32_t checksum;
	struct store_waiter waiter;
	kvy_time give_up_at;
	struct store_pin *prev, *next;
};

struct store_write {
	struct entry *entry;
	struct copy *copy; /* NULL when it only confirms a held block */
	uint64_t generation;
	uint32_t size;
	uint32_t checksum;
	bool writing; /* else only reserved */
	bool durable;
	struct store_waiter waiter;
	uint64_t *result;
	struct store_write *prev, *next;
};

struct removal {
	struct record record;
	struct removal *next;
};

struct store {
	struct shard shards[SHARD_COUNT];
	_Alignas(64) atomic_uint now; /* blocks that have entered RAM so far */

	_Alignas(64) pthread_mutex_t lock;
	struct store_config config;
	uint64_t budget[LEVEL_COUNT];
	uint64_t used[LEVEL_COUNT];
	size_t blocks;
	struct slab slab;
	struct random_pool secrets;
	struct arena *arena;
	struct blockdir *disk;    /* NULL without a disk tier */
	struct blockdir *dormant; /* what an earlier disk tier left, open only for purges */
	struct vram *vram;        /* NULL without a VRAM tier */
	bool closing;
	kvy_time close_by; /* write-behind goes on until then */

	struct roster *roster;  /* NULL before the first table */
	struct tenant *tenants; /* retired ones too */
	uint64_t revision, settled;
	bool sweep_due;
	kvy_time settle_at; /* when the keeper next carries out the table */

	struct reuse_history history;
	uint64_t random;
	uint64_t round;
	struct entry *quarantine[STORE_MAX_QUARANTINED];
	size_t quarantine_next;

	pthread_t keeper;
	pthread_cond_t keeper_wake;
	const struct copy *saving; /* by write-behind */
	struct removal *removals;
	struct removal *failed_removals;    /* only the keeper touches these */
	struct store_write *waiting_writes; /* for the keeper */
	struct backlog {
		struct entry_list queue;
		size_t next;
		uint64_t bytes;
		kvy_time due_at;
		double allowance;
		kvy_time allowance_at;
	} backlog;

	pthread_t loaders[LOADER_THREADS];
	pthread_cond_t loader_wake;
	struct store_pin *loads;
};

static inline struct shard *shard_for(struct store *store, const struct digest *key)
{
	return &store->shards[shard_of_key(key)];
}

static inline struct store_span copy_span(const struct copy *copy, size_t size)
{
	return (struct store_span){copy->runs, size ? copy->run_count : 0, size};
}

/* These three need no lock. One block is always allowed. */
static inline bool tenant_may_claim(const struct tenant *tenant, size_t size)
{
	uint64_t claimed = tenant->claimed;

	return !claimed || claimed + arena_footprint(size) <= tenant->max_claimed;
}

static inline void copy_claim(struct tenant *tenant, struct copy *copy, size_t size)
{
	if (copy->claims++ == 0)
		tenant->claimed += arena_footprint(size);
}

static inline void copy_unclaim(struct tenant *tenant, struct copy *copy, size_t size)
{
	if (--copy->claims == 0)
		tenant->claimed -= arena_footprint(size);
}

/* store.c */
void store_wait_until(struct store *store, pthread_cond_t *condition, kvy_time deadline);

/* entry.c */

/* Finds or adds an entry, and holds it. NULL when the key has too many layouts. */
struct entry *entry_open(struct store *store, struct tenant *tenant, const struct block_name *name);
/* Gives up a hold, which may free the entry. */
void entry_close(struct store *store, struct entry *entry);
/* Brings all that follows from an entry's fields up to date. The entry must be held. */
void entry_update(struct store *store, struct entry *entry);
/* For an entry without a parent. It stays without one if the link might close a loop. */
void entry_link(struct store *store, struct entry *entry, const struct digest *parent);
/* The same for a block found on disk, which always gets one: the key is part of its file's name. */
void entry_relink(struct store *store, struct entry *entry, const struct digest *parent);
/* Serves a record's block from copy, or from disk if copy is NULL. */
void entry_commit(struct store *store, struct entry *entry, const struct record *record,
                  struct copy *copy);
/* Changes the RAM copy of a committed entry; one that loses it must be on disk. */
void entry_set_copy(struct store *store, struct entry *entry, struct copy *copy);
void entry_set_on_disk(struct store *store, struct entry *entry, bool on_disk);
/* Stops serving a committed entry, in every tier. May free it. */
void entry_drop(struct store *store, struct entry *entry);
void entry_quarantine(struct store *store, struct entry *entry);
struct record entry_record(const struct entry *entry);
/* These two need either lock. */
struct store_note entry_note(const struct entry *entry);
struct reuse_mark entry_mark(const struct entry *entry);
void entry_set_mark(struct entry *entry, struct reuse_mark mark);

/* There must be room for it. It holds its entry. */
struct copy *copy_create(struct store *store, struct entry *entry, size_t size);
void copy_release(struct store *store, struct entry *entry, struct copy *copy);
/* Without the lock, which it takes only to free the copy. */
void copy_release_unlocked(struct store *store, struct entry *entry, struct copy *copy);

/* evict.c */

struct demand {
	struct tenant *tenant; /* NULL when the store itself is over its budget */
	enum level level;
	uint64_t bytes;
	uint64_t budget;
	bool spare_durable;
};

bool evict_for_quota(struct store *store, struct tenant *tenant, uint64_t bytes);
bool evict_for_room(struct store *store, const struct demand *demand);

/* tenants.c */

/* Needs the lock of whatever the roster was read from. NULL unless the owner is served. */
struct tenant *roster_find(const struct roster *roster, const struct store_owner *owner);
struct tenant *store_tenant_create(struct store *store, const struct store_owner *owner);
void store_tenant_destroy(struct tenant *tenant);
/* Carries out the last table. Lets go of the lock now and then. */
void store_settle(struct store *store);

/* write.c */

void write_finish(struct store *store, struct store_write *write);
struct record write_record(const struct store_write *write);
/* Serves a write's payload as its entry's block. */
void write_publish(struct store *store, struct store_write *write);

/* keeper.c, loader.c and backlog.c: the threads run without the lock. */

void *keeper_serve(void *context);
void *loader_serve(void *context);
/* blockdir_read() of a held entry, which it quarantines if damaged. Lets go of the lock meanwhile.
 */
kvy_status loader_read(struct store *store, struct entry *entry, const struct store_span *into);
/* Writes a file for a record, making room first. Lets go of the lock meanwhile. */
kvy_status keeper_save(struct store *store, struct tenant *tenant, const struct record *record,
                       const struct copy *copy);
/* The same for a committed block that is only in RAM. */
kvy_status keeper_save_held(struct store *store, struct entry *entry, bool durable);
/* Queues a file's removal. */
void keeper_remove(struct store *store, const struct record *record);

void backlog_init(struct store *store);
/* Queues a committed block for write-behind, after those of its ancestors that need it. */
void backlog_offer(struct store *store, struct entry *entry);
/* When backlog_write_next() should be called, or INT64_MAX. */
kvy_time backlog_due_at(const struct store *store);
void backlog_write_next(struct store *store);

/*
 * What the store's files share. No lock covers the store. A shard's lock guards its entries;
 * budgets, quotas, the arena and the keeper's queues are atomic.
 *
 * An entry is *locked* when its own shard and its parent's are, because a change to it can make
 * the parent a candidate for eviction, or free it. Functions that take an entry need it locked and
 * held unless they say otherwise, and all others need the caller to hold no shard.
 */
#pragma once

#include "base/clock.h"
#include "store/arena.h"
#include "store/blockdir.h"
#include "store/index.h"
#include "store/vram.h"

#include <semaphore.h>

#define LOADER_THREADS 8

/* The live tenants in the order of their ids. Immutable. */
struct roster {
	size_t count;
	struct tenant *tenants[];
};

struct store_pin {
	struct entry *entry;
	struct copy *copy; /* NULL until loaded, after a failed load, and when read from VRAM */
	uint64_t generation;
	uint32_t size;
	uint32_t checksum;
	struct store_waiter waiter; /* zeros for read-ahead */
	kvy_time give_up_at;
	kvy_status status; /* for the waiter */
	struct vram_use use;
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
	bool published; /* so the block has taken over its bytes of the quota */
	struct store_waiter waiter;
	uint64_t *result;
	struct store_write *next;
};

struct removal {
	struct record record;
	struct removal *next;
};

struct store {
	struct shard shards[SHARD_COUNT];

	_Alignas(64) struct store_config config;
	uint64_t budget[LEVEL_COUNT];
	struct arena *arena;
	struct blockdir *disk;    /* NULL without a disk tier */
	struct blockdir *dormant; /* what an earlier disk tier left, open only for purges */
	struct vram *vram;        /* NULL without a VRAM tier */
	/* Retired ones too. It changes under table_lock, and any shard's lock lets one walk it. */
	struct tenant *_Atomic tenants;
	atomic_bool closing;
	kvy_time close_by; /* write-behind goes on until then */

	/*
	 * Blocks that have entered RAM so far. Read under a shard's lock, no mark there is later.
	 */
	_Alignas(64) atomic_uint now;
	_Alignas(64) _Atomic uint64_t used[LEVEL_COUNT];
	/* Beside `used`, which an eviction writes anyway. */
	_Atomic uint64_t space_evictions[LEVEL_COUNT], quota_evictions[LEVEL_COUNT];
	struct backlog {
		struct entry *_Atomic arrivals; /* newest first */
		atomic_size_t count;
		_Atomic uint64_t bytes;
		/* The rest is the keeper's. */
		struct entry *queue;
		kvy_time due_at;
		_Atomic double allowance;
		kvy_time allowance_at;
	} backlog;

	_Alignas(64) struct slab slab;
	pthread_mutex_t relink_lock; /* before a shard's; see chain.c */
	struct entry *_Atomic quarantine[STORE_MAX_QUARANTINED];
	atomic_size_t quarantine_next;

	pthread_mutex_t table_lock; /* before a shard's */
	struct roster *roster;      /* NULL before the first table */
	uint64_t revision;
	bool sweep_due;
	atomic_bool served; /* there has been a table */
	_Atomic uint64_t settled;
	_Atomic kvy_time settle_at; /* when the keeper next carries out the table */

	pthread_t keeper;
	sem_t keeper_wake;
	const struct copy *_Atomic saving; /* by write-behind */
	struct removal *_Atomic removals;
	struct removal *failed_removals;            /* the keeper's */
	struct store_write *_Atomic waiting_writes; /* newest first */

	pthread_t loaders[LOADER_THREADS];
	pthread_mutex_t loads_lock;
	pthread_cond_t loader_wake;
	struct store_pin *loads;
	bool loaders_closing;
	_Atomic uint64_t bytes_ahead; /* that are being read with no reader yet */
};

/* Pushes an item on one of the keeper's stacks, which it empties all at once. */
#define KEEPER_PUSH(store, stack, item, link)                                                      \
	do {                                                                                       \
		__typeof__(item) top = *(stack);                                                   \
		do                                                                                 \
			(item)->link = top;                                                        \
		while (!atomic_compare_exchange_weak(stack, &top, item));                          \
		if (!top)                                                                          \
			sem_post(&(store)->keeper_wake);                                           \
	} while (0)

static inline struct shard *shard_for(struct store *store, const struct digest *key)
{
	return &store->shards[shard_of_key(key)];
}

static inline struct shard *entry_shard(struct store *store, const struct entry *entry)
{
	return shard_for(store, &entry->name.key);
}

static inline struct mirror_key entry_mirror_key(struct entry *entry)
{
	return (struct mirror_key){entry, entry->generation};
}

/* Where a committed block's reader goes first. */
static inline enum store_tier entry_tier(const struct entry *entry)
{
	if (entry->copy)
		return TIER_RAM;
	return entry->in_vram ? TIER_GPU : TIER_DISK;
}

static inline struct store_span copy_span(const struct copy *copy, size_t size)
{
	size_t count = 0;

	for (size_t covered = 0; covered < size; count++)
		covered += copy->runs[count].iov_len;
	return (struct store_span){copy->runs, count, size};
}

/* These three work under any lock or none. One block is always allowed. */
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

/* entry.c */

/* Locks an entry that is held. */
void entry_lock(struct store *store, struct entry *entry);
/* The same where its shard is locked already. May let go of that meanwhile. */
void entry_lock_parent(struct store *store, struct entry *entry);
void entry_unlock(struct store *store, const struct entry *entry);
/* Under the name's shard: finds or adds an entry, and holds it. NULL past the limit of layouts. */
struct entry *entry_open(struct store *store, struct tenant *tenant, const struct block_name *name);
/* Gives up a hold, which may free the entry. The shards stay locked. */
void entry_close(struct store *store, struct entry *entry);
void entry_close_and_unlock(struct store *store, struct entry *entry);
/* Brings all that follows from an entry's fields up to date. */
void entry_update(struct store *store, struct entry *entry);
/* The same, under its shard alone, where only its counts of children or holds have changed. */
void entry_review(struct store *store, struct entry *entry);
/* Serves a record's block from copy, or from disk if copy is NULL. Its quota is already charged. */
void entry_commit(struct store *store, struct entry *entry, const struct record *record,
                  struct copy *copy);
/* Changes the RAM copy of a committed entry; one that loses it must be in another tier. */
void entry_set_copy(struct store *store, struct entry *entry, struct copy *copy);
void entry_set_on_disk(struct store *store, struct entry *entry, bool on_disk);
/* Stops serving a committed entry, in every tier. */
void entry_drop(struct store *store, struct entry *entry);
/* Lets go of the lock meanwhile. */
void entry_quarantine(struct store *store, struct entry *entry);
/* For an entry that the caller has taken out of the store's quarantine, and has not locked. */
void entry_end_quarantine(struct store *store, struct entry *entry);
/* These two need only its shard. */
struct record entry_record(const struct entry *entry);
struct store_event entry_note(const struct entry *entry);

/* chain.c */

/*
 * Under the entry's shard: counts a writer, and locks the entry. A first writer links it to its
 * parent, unless that might close a loop. May let go of the lock meanwhile.
 */
void chain_add_writer(struct store *store, struct entry *entry, const struct digest *parent);
/* Before any thread starts. It always links, because the parent's key is in a file's name. */
void chain_recover(struct store *store, struct entry *entry, const struct digest *key);

/* copy.c */

/*
 * Makes room in RAM, and gives a copy with one reference and one claim, or NULL. Its entry must
 * count it among its copies and holds.
 */
struct copy *copy_create(struct store *store, struct tenant *tenant, size_t size);
/* What copy_create() would refuse at once, however much were evicted. */
bool copy_is_possible(const struct store *store, const struct tenant *tenant, size_t size);
void copy_release(struct store *store, struct entry *entry, struct copy *copy, size_t size);
/* Without the lock, which it takes only to free the copy. */
void copy_release_unlocked(struct store *store, struct entry *entry, struct copy *copy,
                           size_t size);

/* device.c */

/*
 * Reads and verifies the kept mirror, and gives it up if that fails. Lets go of the lock meanwhile.
 */
kvy_status device_read(struct store *store, struct entry *entry, struct store_span into);
/*
 * Has a block give up its kept mirror. If that is all it has, it is copied to RAM (true) or lost.
 */
bool device_demote(struct store *store, uint64_t generation, bool may_copy);
/* For a block that has lost a mirror, and so may have to stay in RAM. */
void device_review(struct store *store, uint64_t generation);

/* evict.c */

struct demand {
	struct tenant *tenant; /* NULL when the store itself is over its budget */
	enum level level;
	uint64_t bytes;
	uint64_t budget;
	bool spare_durable;
};

/* Charges the bytes to the quota, or returns false. */
bool evict_for_quota(struct store *store, struct tenant *tenant, uint64_t bytes);
/* Room in RAM is then counted as used. On disk it is left free, as only the keeper takes it. */
bool evict_for_room(struct store *store, const struct demand *demand);

/* victim.c */

/* What a search may take, and from whom. */
struct hunt {
	struct tenant *tenant;
	enum level level;
	bool whole; /* from every tier, for a quota */
	bool spare_durable;
};

/* Lower goes first. */
enum reluctance {
	MIRRORED, /* so it stays a hit */
	WILLING,
	ON_PROBATION,
	ABOUT_TO_BE_SAVED,
	WOULD_STRAND, /* its children are on a disk that would not take it */
	IMPOSSIBLE,
};

struct victim {
	const struct entry *entry; /* not held, so only to compare */
	unsigned shard;
	uint32_t slot;
	enum level level;
	enum reluctance reluctance;
	float worth;
	uint32_t age;
	uint32_t size;
};

bool victim_find(struct store *store, const struct hunt *hunt, struct victim *victim);
/* Does nothing if another thread has pinned, continued or evicted it since. */
void victim_evict(struct store *store, const struct hunt *hunt, const struct victim *victim);

/* tenants.c */

/* Needs the lock of whatever the roster was read from. NULL unless the owner is served. */
struct tenant *roster_find(const struct roster *roster, const struct store_owner *owner);
struct tenant *store_tenant_create(struct store *store, const struct store_owner *owner);
void store_tenant_destroy(struct tenant *tenant);
/* Carries out the last table. */
void store_settle(struct store *store);

/* write.c: these need the write's entry locked. */

/* Unlocks the entry too. */
void write_finish(struct store *store, struct store_write *write);
struct record write_record(const struct store_write *write);
/* Serves a write's payload as its entry's block. */
void write_publish(struct store *store, struct store_write *write);

/* keeper.c, loader.c and backlog.c */

void *keeper_serve(void *context);
void *loader_serve(void *context);
/* Under the entry's shard, which it unlocks: holds the entry, and has the pin's block read. */
void loader_request(struct store *store, struct store_pin *pin);
/* blockdir_read() of an entry, which it quarantines if damaged. Lets go of the lock meanwhile. */
kvy_status loader_read(struct store *store, struct entry *entry, const struct store_span *into);
/* Gives a committed block a copy in RAM, if there is room now. Lets go of the lock meanwhile. */
kvy_status loader_promote(struct store *store, struct entry *entry);
/* Writes the file of a committed block that is only in RAM. Lets go of the lock meanwhile. */
kvy_status keeper_save_held(struct store *store, struct entry *entry, bool durable);
/* Queues a file's removal, under any lock or none. */
void keeper_remove(struct store *store, const struct record *record);

void backlog_init(struct store *store);
/* Queues a committed block for write-behind, after those of its ancestors that need it. */
void backlog_offer(struct store *store, struct entry *entry);
/* The same for its parent. */
void backlog_offer_parent(struct store *store, struct entry *entry);
/* When backlog_write_next() should be called, or INT64_MAX. */
kvy_time backlog_due_at(struct store *store);
void backlog_write_next(struct store *store);

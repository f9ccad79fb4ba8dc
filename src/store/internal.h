/*
 * What the store's files share. No lock covers the store. A shard's lock guards its entries;
 * budgets, quotas, the arena and the disk writer's queues are atomic.
 *
 * An entry is *locked* when its own shard and its parent's are, because a change to it can make
 * the parent a candidate for eviction, or free it. Functions that take an entry need it locked and
 * referenced unless they say otherwise, and all others need the caller to have locked no shard.
 * Counts of references change only in the functions *_ref() and *_unref*(), which assert these
 * rules in every build, as the functions that lock do.
 */
#pragma once

#include "base/clock.h"
#include "store/arena.h"
#include "store/disk/blockdir.h"
#include "store/index.h"
#include "store/vram/vram.h"

#include <semaphore.h>

#define LOADER_THREADS 8
#define KEPT_FRACTION 2 /* of RAM, that kept blocks may hold when the disk takes none */

/* The live tenants in the order of their ids. Immutable. */
struct tenant_set {
	size_t count;
	struct store_tenant *tenants[];
};

struct store_pin {
	struct store_entry *entry;
	struct ram_copy *copy; /* NULL until loaded, after a failed load, and when read from VRAM */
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
	struct store_entry *entry;
	struct ram_copy *copy; /* NULL when it only confirms a held block */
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

struct file_removal {
	struct block_record record;
	struct file_removal *next;
};

struct disk_reclaim {
	sem_t done;
	bool met;
	struct disk_reclaim *next;
};

struct store {
	struct store_shard shards[SHARD_COUNT];

	_Alignas(64) struct store_config config;
	uint64_t budget[LEVEL_COUNT];
	struct arena *arena;
	struct blockdir *disk;    /* NULL without a disk tier */
	struct blockdir *dormant; /* what an earlier disk tier left, open only for purges */
	struct vram *vram;        /* NULL without a VRAM tier */
	/* Retired ones too. It changes under table_lock, and any shard's lock lets one walk it. */
	struct store_tenant *_Atomic tenants;
	atomic_bool closing;
	kvy_time close_by; /* writeback goes on until then */

	/*
	 * Blocks that have entered RAM so far. Read under a shard's lock, no mark there is later.
	 */
	_Alignas(64) atomic_uint now;
	_Alignas(64) _Atomic uint64_t used[LEVEL_COUNT];
	/* Beside `used`, which an eviction writes anyway. */
	_Atomic uint64_t space_evictions[LEVEL_COUNT], quota_evictions[LEVEL_COUNT];
	struct writeback {
		struct store_entry *_Atomic arrivals; /* newest first */
		atomic_size_t count;
		_Atomic uint64_t bytes;
		atomic_bool hurried;
		/* The rest is the disk writer's. */
		struct store_entry *queue;
		kvy_time due_at;
		_Atomic double wear_budget;
		kvy_time wear_budget_at;
	} writeback;

	_Alignas(64) struct entry_slab slab;
	pthread_mutex_t relink_lock; /* before a shard's; see chain.c */
	struct store_entry *_Atomic quarantine[STORE_MAX_QUARANTINED];
	atomic_size_t quarantine_next;

	pthread_mutex_t keep_lock; /* before a shard's */
	struct kept_block *kept_blocks;
	_Atomic uint64_t kept_bytes;
	_Atomic uint64_t kept_in[LEVEL_COUNT]; /* the sum of the tenants' */
	_Atomic uint64_t kept_losses;          /* kept blocks that were dropped all the same */

	pthread_mutex_t table_lock;    /* before a shard's */
	struct tenant_set *tenant_set; /* NULL before the first table */
	uint64_t revision;
	bool sweep_due;
	atomic_bool served; /* there has been a table */
	_Atomic uint64_t settled;
	_Atomic kvy_time settle_at; /* when the disk writer next carries out the table */

	pthread_t disk_writer;
	sem_t disk_writer_wake;
	const struct ram_copy *_Atomic saving; /* by writeback */
	struct file_removal *_Atomic removals;
	struct file_removal *failed_removals;       /* the disk writer's */
	struct store_write *_Atomic waiting_writes; /* newest first */
	struct disk_reclaim *_Atomic reclaims;
	_Atomic uint64_t reserved_disk;

	pthread_t loaders[LOADER_THREADS];
	pthread_mutex_t loads_lock;
	pthread_cond_t loader_wake;
	struct store_pin *loads;
	bool loaders_closing;
	_Atomic uint64_t bytes_ahead; /* that are being read with no reader yet */
};

/* Pushes an item on one of the disk writer's stacks, which it empties all at once. */
#define DISK_WRITER_PUSH(store, stack, item, link)                                                 \
	do {                                                                                       \
		__typeof__(item) top = *(stack);                                                   \
		do                                                                                 \
			(item)->link = top;                                                        \
		while (!atomic_compare_exchange_weak(stack, &top, item));                          \
		if (!top)                                                                          \
			sem_post(&(store)->disk_writer_wake);                                      \
	} while (0)

static inline struct store_shard *shard_for(struct store *store, const struct digest *key)
{
	return &store->shards[shard_of_key(key)];
}

static inline struct store_shard *entry_shard(struct store *store, const struct store_entry *entry)
{
	return shard_for(store, &entry->name.key);
}

static inline bool entry_is_locked(struct store *store, const struct store_entry *entry)
{
	return shard_is_locked(entry_shard(store, entry)) &&
	       (!entry->parent || shard_is_locked(entry_shard(store, entry->parent)));
}

/* Keeps an entry from being freed. It needs only its shard. */
static inline void entry_ref(struct store *store, struct store_entry *entry)
{
	assert(shard_is_locked(entry_shard(store, entry)));
	entry->references++;
}

/* Under any shard's lock, which keeps the tenant from being freed until it is counted. */
static inline void tenant_ref(struct store_tenant *tenant)
{
	assert(!no_shard_is_locked());
	tenant->references++;
}

static inline void tenant_unref(struct store_tenant *tenant)
{
	size_t before = tenant->references--;

	assert(before > 0);
}

/* Under the shard of the entry that serves the copy, or with a reference to it. */
static inline struct ram_copy *copy_ref(struct ram_copy *copy)
{
	unsigned before = copy->references++;

	assert(before > 0);
	return copy;
}

static inline struct mirror_key entry_mirror_key(struct store_entry *entry)
{
	return (struct mirror_key){entry, entry->generation};
}

/* Where a committed block's reader goes first. */
static inline enum store_tier entry_tier(const struct store_entry *entry)
{
	if (entry->copy)
		return TIER_RAM;
	return entry->in_vram ? TIER_GPU : TIER_DISK;
}

static inline struct store_span copy_span(const struct ram_copy *copy, size_t size)
{
	size_t count = 0;

	for (size_t covered = 0; covered < size; count++)
		covered += copy->runs[count].iov_len;
	return (struct store_span){copy->runs, count, size};
}

/* These four work under any lock or none. */
static inline bool tenant_is_restrained(const struct store_tenant *tenant)
{
	return tenant->restrained_until && clock_now() < tenant->restrained_until;
}

/* Unless it is restrained, a tenant may always have one block. */
static inline bool tenant_may_add_claim(const struct store_tenant *tenant, uint64_t claimed,
                                        uint64_t bytes)
{
	if (tenant_is_restrained(tenant) && claimed + bytes > tenant->restraint)
		return false;
	return !claimed || claimed + bytes <= tenant->max_claimed;
}

static inline bool tenant_may_claim(const struct store_tenant *tenant, size_t size)
{
	return tenant_may_add_claim(tenant, tenant->claimed, arena_footprint(size));
}

static inline void copy_unclaim(struct store_tenant *tenant, struct ram_copy *copy, size_t size)
{
	unsigned before = copy->claims--;

	assert(before > 0);
	if (before == 1)
		tenant->claimed -= arena_footprint(size);
}

/* Under the entry's shard: gives the pin a reference to the copy, and a claim on it. */
static inline void pin_attach_copy(struct store_pin *pin, struct ram_copy *copy)
{
	pin->copy = copy_ref(copy);
	if (copy->claims++ == 0)
		pin->entry->tenant->claimed += arena_footprint(pin->size);
}

/* entry.c */

/* Locks an entry that is referenced. */
void entry_lock(struct store *store, struct store_entry *entry);
/* The same where its shard is locked already. May let go of that meanwhile. */
void entry_lock_parent(struct store *store, struct store_entry *entry);
void entry_unlock(struct store *store, const struct store_entry *entry);
/* Returns the entry that serves a generation, referenced and locked; or NULL, with no lock. */
struct store_entry *entry_lock_generation(struct store *store, uint64_t generation);
/* Under the name's shard: finds or adds an entry, referenced. NULL past the limit of layouts. */
struct store_entry *entry_get(struct store *store, struct store_tenant *tenant,
                              const struct block_name *name);
/* Does entry_update(), and may free the entry. The shards stay locked. */
void entry_unref(struct store *store, struct store_entry *entry);
void entry_unref_and_unlock(struct store *store, struct store_entry *entry);
/* Under its shard alone, so it does only entry_refresh(). */
void entry_unref_unchanged(struct store *store, struct store_entry *entry);
/* Brings all that follows from an entry's fields up to date. */
void entry_update(struct store *store, struct store_entry *entry);
/* The same, under its shard alone, where only its counts of children or references have changed. */
void entry_refresh(struct store *store, struct store_entry *entry);
/* Serves a record's block from copy, or from disk if copy is NULL. Its quota is already charged. */
void entry_commit(struct store *store, struct store_entry *entry, const struct block_record *record,
                  struct ram_copy *copy);
/* Changes the RAM copy of a committed entry; one that loses it must be in another tier. */
void entry_set_copy(struct store *store, struct store_entry *entry, struct ram_copy *copy);
void entry_set_on_disk(struct store *store, struct store_entry *entry, bool on_disk);
/* For a committed entry. */
void entry_set_kept(struct store *store, struct store_entry *entry, bool kept);
/* Gives up a committed entry's file, and drops the entry if no other tier has it. */
void entry_leave_disk(struct store *store, struct store_entry *entry);
/* Stops serving a committed entry, in every tier. */
void entry_drop(struct store *store, struct store_entry *entry);
/* Lets go of the lock meanwhile. */
void entry_quarantine(struct store *store, struct store_entry *entry);
/* For an entry that the caller has taken out of the store's quarantine, and has not locked. */
void entry_end_quarantine(struct store *store, struct store_entry *entry);
/* These two need only its shard. */
struct block_record entry_record(const struct store_entry *entry);
struct store_event entry_event(const struct store_entry *entry);

/* chain.c */

/*
 * Under the entry's shard: counts a writer, and locks the entry. A first writer links it to its
 * parent, unless that might close a loop. May let go of the lock meanwhile.
 */
void chain_add_writer(struct store *store, struct store_entry *entry, const struct digest *parent);
/* Before any thread starts. It always links, because the parent's key is in a file's name. */
void chain_recover(struct store *store, struct store_entry *entry, const struct digest *key);

/* copy.c */

/*
 * Makes room in RAM, and gives a copy with one reference and one claim, or NULL. Its entry must
 * count it among its copies and references.
 */
struct ram_copy *copy_create(struct store *store, struct store_tenant *tenant, size_t size);
/* What copy_create() would refuse at once, however much were evicted. */
bool copy_is_possible(const struct store *store, const struct store_tenant *tenant, size_t size);
void copy_unref(struct store *store, struct store_entry *entry, struct ram_copy *copy, size_t size);
/* Without the lock, which it takes only to free the copy. */
void copy_unref_unlocked(struct store *store, struct store_entry *entry, struct ram_copy *copy,
                         size_t size);

/* vram/payload.c */

/*
 * Reads and verifies the kept mirror, and gives it up if that fails. Lets go of the lock meanwhile.
 */
kvy_status vram_read_block(struct store *store, struct store_entry *entry, struct store_span into);
/*
 * Has a block give up its kept mirror. If that is all it has, it is copied to RAM (true) or lost.
 */
bool vram_demote_block(struct store *store, uint64_t generation, bool may_copy);
/* For a block that has lost a mirror, and so may have to stay in RAM. */
void vram_refresh_block(struct store *store, uint64_t generation);

/* evict.c */

struct room_demand {
	struct store_tenant *tenant; /* NULL when the store itself is over its budget */
	enum level level;
	uint64_t bytes;
	uint64_t budget;
	bool spare_durable;
};

/* Charges the bytes to the quota, or returns false. */
bool evict_for_quota(struct store *store, struct store_tenant *tenant, uint64_t bytes);
/* Room in RAM is then counted as used. On disk it is left free, as only the disk writer takes it.
 */
bool evict_for_room(struct store *store, const struct room_demand *demand);

/* victim.c */

/* What a search may take, and from whom. */
struct victim_filter {
	struct store_tenant *tenant;
	enum level level;
	bool whole; /* from every tier, for a quota */
	bool spare_durable;
};

/* Lower goes first. */
enum victim_class {
	MIRRORED, /* so it stays a hit */
	WILLING,
	ON_PROBATION,
	ABOUT_TO_BE_SAVED,
	WOULD_STRAND, /* its children are on a disk that would not take it */
	IMPOSSIBLE,
};

struct victim {
	const struct store_entry *entry; /* not referenced, so only to compare */
	unsigned shard;
	uint32_t slot;
	enum level level;
	enum victim_class class;
	float worth;
	uint32_t age;
	uint32_t size;
};

bool victim_find(struct store *store, const struct victim_filter *filter, struct victim *victim);
/* Does nothing if another thread has pinned, continued or evicted it since. */
void victim_evict(struct store *store, const struct victim_filter *filter,
                  const struct victim *victim);

/* tenants.c */

/* Needs the lock of whatever the set was read from. NULL unless the owner is served. */
struct store_tenant *tenant_set_find(const struct tenant_set *tenant_set,
                                     const struct store_owner *owner);
struct store_tenant *store_tenant_create(struct store *store, const struct store_owner *owner);
void store_tenant_destroy(struct store_tenant *tenant);
/* Carries out the last table. */
void store_settle(struct store *store);

/* write.c: these need the write's entry locked. */

/* Unlocks the entry too. */
void write_finish(struct store *store, struct store_write *write);
struct block_record write_record(const struct store_write *write);
/* Serves a write's payload as its entry's block. */
void write_publish(struct store *store, struct store_write *write);

/* loader.c and disk/ */

void *disk_writer_serve(void *context);
void *loader_serve(void *context);
/* Under the entry's shard, which it unlocks: references the entry, and has the pin's block read. */
void loader_request(struct store *store, struct store_pin *pin);
/* blockdir_read() of an entry, which it quarantines if damaged. Lets go of the lock meanwhile. */
kvy_status loader_read(struct store *store, struct store_entry *entry,
                       const struct store_span *into);
/* Gives a committed block a copy in RAM, if there is room now. Lets go of the lock meanwhile. */
kvy_status loader_promote(struct store *store, struct store_entry *entry);
/* Writes the file of a committed block that is only in RAM. Lets go of the lock meanwhile. */
kvy_status disk_writer_save_held(struct store *store, struct store_entry *entry, bool durable);
/* Queues a file's removal, under any lock or none. */
void disk_writer_remove(struct store *store, const struct block_record *record);
/* These two are for its own thread. Whether every file that should be gone is. */
bool disk_writer_catch_up(struct store *store);
/* Answers the calls of store_reclaim_disk(). */
void disk_writer_reclaim(struct store *store);

void writeback_init(struct store *store);
/* Queues a committed block for writeback, after those of its ancestors that need it. */
void writeback_offer(struct store *store, struct store_entry *entry);
/* The same for its parent. */
void writeback_offer_parent(struct store *store, struct store_entry *entry);
/* When writeback_write_next() should be called, or INT64_MAX. */
kvy_time writeback_due_at(struct store *store);
void writeback_write_next(struct store *store);

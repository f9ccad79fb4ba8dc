/*
 * A worker's blocks: index, states, quotas, eviction and tiers. Every function is thread-safe and
 * none waits for a disk, except create, destroy and store_reclaim_disk(). It knows nothing of
 * sockets or token ids.
 */
#pragma once

#include "base/error.h"
#include "block/identity.h"
#include "gpu/pool.h"
#include "gpu/window.h"

#include <sys/uio.h>

#define STORE_PAGE ((size_t)4096) /* budgets and quotas count whole pages */
#define STORE_NO_GPU (-1)
#define STORE_WHOLE_GPU UINT64_MAX
#define STORE_DEFAULT_MAX_PINS 65536
#define STORE_DEFAULT_MAX_WRITERS 16384
#define STORE_MAX_WRITERS 60000
#define STORE_MAX_LAYOUTS 256      /* of one key */
#define STORE_MAX_QUARANTINED 4096 /* past it, the oldest reads as absent */

enum store_tier {
	TIER_NONE = 0,
	TIER_GPU = 1,
	TIER_RAM = 2,
	TIER_DISK = 3,
};

struct store_owner {
	uint8_t tenant_id[TENANT_ID_SIZE];
	uint64_t epoch;
};

/* Zero takes the store's default. */
struct store_tenant_limits {
	struct store_owner owner;
	uint64_t max_bytes;
	uint32_t max_pins;
	uint32_t max_writers;
};

/* What the directory learns of a block. */
struct store_event {
	uint64_t hint;
	uint32_t layout;
	enum store_tier tier; /* TIER_NONE when it is no longer served */
};

struct store_config {
	uint64_t ram_budget;
	uint64_t disk_budget; /* 0 for no disk tier */
	const char *directory;
	/* Optional. From any thread, perhaps under a lock, so it must not call the store. */
	void (*changed)(void *context, const struct store_event *event);
	void *context;
	struct gpu_budget vram_budget; /* on each discrete GPU; zeros for no VRAM tier */
	/* Optional. From any thread: store_is_overdrawn() has come to hold for some tenant. */
	void (*overdrawn)(void *context);
	void *overdrawn_context;
};

struct store_hit {
	uint64_t generation;
	size_t size;
	bool in_memory; /* RAM or VRAM */
};

/* A payload's memory, as runs in order. It belongs to the handle that gave it. */
struct store_span {
	const struct iovec *runs;
	size_t count;
	size_t size;
};

struct store_evictions {
	uint64_t for_space, for_quota;
};

/* The counts of events are since the start. */
struct store_usage {
	uint64_t blocks;
	uint64_t ram_bytes;
	uint64_t disk_bytes;
	uint64_t pins; /* of readers, and reservations of writers */
	uint64_t vram_bytes;
	uint64_t vram_reserved; /* from the driver */
	uint64_t vram_budget;
	uint64_t vram_hits;
	struct store_evictions ram_evictions, disk_evictions;
	uint64_t quarantines;
};

/* One tenant's. */
struct store_share {
	uint64_t bytes; /* against its quota */
	uint64_t blocks;
	uint64_t quota; /* 0 for none */
};

struct store;
struct store_pin;
struct store_write;
struct store_keep;

/* Ends an operation that had to wait for a disk: once, on one of the store's threads. */
struct store_waiter {
	void (*done)(void *context, kvy_status status);
	void *context;
};

struct store *store_create(const struct store_config *config, struct error *error);
/* Every handle must have been given back. Safe on NULL. */
void store_destroy(struct store *store);

/*
 * Replaces the set of tenants; no owner is served before the first call. Blocks of any other id or
 * an older epoch are refused from now on, and removed from every tier in the background. Every
 * call for an owner that is not in the set is KVY_UNAUTHORIZED.
 */
void store_set_tenants(struct store *store, uint64_t revision,
                       const struct store_tenant_limits *tenants, size_t count);
/* The last revision whose removals are complete. */
uint64_t store_tenants_settled(struct store *store);
/*
 * Whether the owner's pins and reservations keep another tenant from its fair share of RAM. The
 * caller should then end some of them, which the store cannot do.
 */
bool store_is_overdrawn(struct store *store, const struct store_owner *owner);

/* Touches only the index, and counts as a use. Writes *hit only on KVY_OK. */
kvy_status store_lookup(struct store *store, const struct store_owner *owner,
                        const struct block_name *name, struct store_hit *hit);

/* Where the block is now. This does not count as a use. */
enum store_tier store_peek(struct store *store, const struct store_owner *owner,
                           const struct block_name *name);

/*
 * store_lookup() for a chain, and faster. Returns the number of leading hits; *status is KVY_OK, or
 * why the next one is none.
 */
size_t store_lookup_chain(struct store *store, const struct store_owner *owner,
                          const struct block_name *names, size_t count, struct store_hit *hits,
                          kvy_status *status);

/* A hint that store_acquire() will follow: starts to read the block if it is only on disk. */
void store_read_ahead(struct store *store, const struct store_owner *owner,
                      const struct block_name *name, uint64_t generation);
/* How many blocks to read ahead of one that is pinned, even if it cannot be read yet. */
size_t store_read_ahead_depth(const struct store *store, const struct store_pin *pin);

/*
 * Pins a generation until store_release(); generation 0 means whichever is held. On KVY_OK, *later
 * says that the payload is not in RAM yet: the waiter then tells whether the pin can be read, and
 * it must be released either way, after that.
 */
kvy_status store_acquire(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, uint64_t generation,
                         const struct store_waiter *waiter, struct store_pin **pin, bool *later);
/* The same for store_copy_to_gpu() on that GPU, which needs no RAM for a block that is there. */
kvy_status store_acquire_on(struct store *store, int gpu, const struct store_owner *owner,
                            const struct block_name *name, uint64_t generation,
                            const struct store_waiter *waiter, struct store_pin **pin, bool *later);
struct store_span store_pin_payload(const struct store_pin *pin);
size_t store_pin_size(const struct store_pin *pin);
uint32_t store_pin_checksum(const struct store_pin *pin);
uint64_t store_pin_generation(const struct store_pin *pin);
void store_release(struct store *store, struct store_pin *pin);

/* A reader found a bad checksum: verifies the store's own copy, and quarantines it if it is bad. */
void store_suspect(struct store *store, const struct store_owner *owner,
                   const struct block_name *name, uint64_t generation);
/* Removes a block from every tier. Generation 0 means whichever is held. */
kvy_status store_invalidate(struct store *store, const struct store_owner *owner,
                            const struct block_name *name, uint64_t generation);

/*
 * Makes room for a put. parent is the key of the block before it (same layout), or NULL. A name
 * may be reserved while it is held or being written: the first commit wins.
 */
kvy_status store_reserve(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, const struct digest *parent, size_t size,
                         struct store_write **write);
/* Where the payload goes. Moves the block from RESERVED to WRITING. */
struct store_span store_write_payload(struct store_write *write);
/*
 * Ends the write, whatever the result. The caller has checked that checksum matches the payload.
 * *generation is the winner's. A durable put sets *later: *generation is then written just before
 * the waiter is told the result, so it must outlive that. Without a disk tier it is KVY_NO_SPACE.
 * A cached put that has a waiter does the same to verify a winner that is only on disk.
 */
kvy_status store_commit(struct store *store, struct store_write *write, uint32_t checksum,
                        bool durable, const struct store_waiter *waiter, uint64_t *generation,
                        bool *later);
void store_abort(struct store *store, struct store_write *write);
/*
 * A put of a held block, which needs no payload and no room: verifies its file, and makes it
 * durable if asked. On KVY_OK the waiter is told the result, as for a durable commit. That is
 * KVY_MISS_ABSENT when the block proved damaged or gone, and must be put after all.
 */
kvy_status store_confirm(struct store *store, const struct store_owner *owner,
                         const struct block_name *name, bool durable,
                         const struct store_waiter *waiter, uint64_t *generation);

/*
 * Protects the leaves and all their ancestors from eviction until store_unkeep(). NULL unless all
 * are held. A purge, damage, an invalidation or store_reclaim_disk() may still remove them. The
 * caller bounds how much is kept.
 */
struct store_keep *store_keep(struct store *store, const struct store_owner *owner,
                              const struct block_name *leaves, size_t count);
bool store_keep_is_whole(struct store *store, struct store_keep *keep);
void store_unkeep(struct store *store, struct store_keep *keep); /* safe on NULL */

/* Whether there is a disk tier, on the file system of path. The next two need one. */
bool store_shares_disk(const struct store *store, const char *path);
/* Changes how many free bytes of the file system the tier leaves to files that are to come. */
void store_reserve_disk(struct store *store, int64_t change);
/*
 * Evicts until the reserved bytes are free, durable blocks last, and waits for that. When all of
 * its blocks would not do, it evicts none and returns false.
 */
bool store_reclaim_disk(struct store *store);

/* The rest of this group needs a VRAM tier. */
bool store_has_vram(const struct store *store);
/* The ordinal of a GPU that has one, or STORE_NO_GPU. */
int store_find_gpu(const struct store *store, const struct gpu_id *id);
/*
 * These two wait for the window's GPU, which must have a tier and be current. They return NULL, or
 * the cause of a CUDA failure.
 */
const char *store_copy_to_gpu(struct store *store, const struct gpu_window *window,
                              struct store_pin *const *pins, const struct iovec *targets,
                              size_t count);
struct store_gpu_put {
	struct store_write *write;
	struct iovec source;
	uint32_t checksum; /* of what the write holds afterwards */
};
/* Fills the writes, with one kernel launch and one wait for them all. */
const char *store_copy_from_gpu(struct store *store, const struct gpu_window *window,
                                struct store_gpu_put *puts, size_t count);
/*
 * Whether to reserve a block of this size while write is still open. That must leave plenty to
 * the tenant's other puts, which could otherwise fail for want of room.
 */
bool store_may_reserve_ahead(const struct store *store, const struct store_write *write,
                             size_t size);
/*
 * Keeps the tier out of the bytes that engines have claimed on each GPU, allocated or not. A GPU
 * whose tier is too large for that is released: no block enters it until a later call. True when
 * that has just happened to one, which needs store_vacate_vram().
 */
bool store_claim_vram(struct store *store, const uint64_t claims[GPU_MAX_DEVICES]);
/* Demotes the blocks of released GPUs, and returns their memory to the driver. Waits for that. */
void store_vacate_vram(struct store *store);
/* Whether the driver has it all, which may also take the end of the copies under way. */
bool store_vram_is_vacant(struct store *store);

struct store_usage store_usage(struct store *store);
struct store_share store_share(struct store *store, const struct store_owner *owner);
/* Lists served blocks from *cursor (0 at first) on, and returns 0 after the last. */
size_t store_dump(struct store *store, uint64_t *cursor, struct store_event *events,
                  size_t capacity);

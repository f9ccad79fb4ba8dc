/* A store driven as a worker would drive it, with every call made to wait. Needs no Criterion. */
#pragma once

#include "base/clock.h"
#include "store/store.h"

#define PAGE STORE_PAGE

struct store_rig {
	struct store *store;
	struct store_config config;
	uint64_t revision;
};

/* A block whose name and bytes follow from these fields. */
struct block {
	uint32_t id;
	size_t size;
	uint8_t tenant; /* 0, 1 or 2 */
	uint64_t epoch;
	uint8_t layout;
	uint8_t version; /* of its bytes */
	bool follows;    /* it is the child of id - 1 */
	bool durable;
};

struct store_owner rig_owner(uint8_t tenant, uint64_t epoch);
struct block_name rig_name(struct block block);
/* A new folder under TMPDIR, for the caller to free. */
char *rig_make_folder(void);

/* Opens rig->config, closing the store first if it is open. Serves no tenant. Aborts on failure. */
void rig_open(struct store_rig *rig);
/* Sets the table, and waits until it has been carried out. */
void rig_set_tenants(struct store_rig *rig, const struct store_tenant_limits *tenants,
                     size_t count);
/* rig_open(), then serves three tenants at epoch 0 with no quotas. */
void rig_start(struct store_rig *rig);
/* Closes the store, and removes and frees its directory. */
void rig_finish(struct store_rig *rig);

kvy_status rig_reserve(struct store_rig *rig, struct block block, struct store_write **write);
/* generation may be NULL. */
kvy_status rig_commit(struct store_rig *rig, struct block block, struct store_write *write,
                      uint64_t *generation);
kvy_status rig_put(struct store_rig *rig, struct block block, uint64_t *generation);
kvy_status rig_lookup(struct store_rig *rig, struct block block, uint64_t *generation);
kvy_status rig_pin(struct store_rig *rig, struct block block, uint64_t generation,
                   struct store_pin **pin);
void rig_read_ahead(struct store_rig *rig, struct block block);
bool rig_matches(const struct store_pin *pin, struct block block);
/* Aborts on a hit with other bytes than the block's. */
kvy_status rig_get(struct store_rig *rig, struct block block, uint64_t generation);
kvy_status rig_invalidate(struct store_rig *rig, struct block block);

/* The path of a block's file, for the caller to free, or NULL. */
char *rig_file(struct store_rig *rig, struct block block);
size_t rig_count_files(struct store_rig *rig);
/* The tier that a dump gives for a block. */
enum store_tier rig_tier(struct store_rig *rig, struct block block);

/* Sleeps a moment. Aborts once a minute has passed since *since, which starts as 0. */
void rig_pause(kvy_time *since);
#define AWAIT(condition)                                                                           \
	for (kvy_time since = 0; !(condition);)                                                    \
	rig_pause(&since)

/* xorshift64*; the state must not be 0. */
uint32_t rig_random(uint64_t *state, uint32_t bound);

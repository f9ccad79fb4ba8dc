/* In place of the block service and its store: a few block names, and the table of tenants. */
#pragma once

#include "catalogue.h"
#include "control.pb-c.h"

#define MAX_KNOWN_BLOCKS 4096

struct known_block {
	uint64_t hint;
	uint32_t layout;
};

struct stored_block {
	uint64_t hint;
	const uint8_t *tenant_id;
	kvy_time came;
};

/* An engine looks a prompt's chain up, asks who holds what it lacks, and stores the chain. */
void blocks_use(const struct sim_host *host, const char *grant_text,
                const struct sim_revision *revision, unsigned conversation);
/* One poll of a decoder's lookup, with the real rules of its wait. */
enum split_arrival {
	ARRIVAL_PENDING,
	ARRIVAL_WHOLE,
	ARRIVAL_NONE
} blocks_poll_prefiller(const struct sim_host *host, const char *grant_text,
                        const struct sim_revision *revision, unsigned conversation);
/* The queue of changes overflows. */
void blocks_lose_events(const struct sim_host *host);
/* Moves a block to the disk, or evicts it. */
void blocks_evict(const struct sim_host *host);

/* Every block that was ever stored; NULL past the last. */
const struct known_block *blocks_known(size_t index);
/* 0 when the host lacks it. */
unsigned blocks_tier(const struct sim_host *host, uint64_t hint);
/* The last time at which the host's present store held the block; negative for never. */
kvy_time blocks_held_until(const struct sim_host *host, uint64_t hint);
/* Walks the host's blocks from *cursor (0 at first) on. */
bool blocks_next(const struct sim_host *host, size_t *cursor, struct stored_block *block);
size_t blocks_open_grants(const struct sim_host *host);
/* NULL before the first. */
const Kvy__TenantTable *blocks_tenants(const struct sim_host *host);

/* The rules of a ChainSet, which frontends and workers share. */
#pragma once

#include "base/digest.h"

#include "control.pb-c.h"

#define CHAINS_MAX_BLOCKS 32768
#define CHAINS_MAX_MARKS 131072

/* The other functions need a set for which this holds. Safe on NULL. */
bool chains_are_valid(const Kvy__ChainSet *chains);

/* The room that a block takes: whole pages, and at least one. */
static inline uint64_t chains_cost(uint32_t size)
{
	const uint64_t page = 4096;

	return size ? (size + page - 1) / page * page : page;
}

/*
 * An offer's receiver named "NODE/TENANT" has what is left of this for the tenant on the node.
 * With more than half of a quota, the later and lesser chains would push out the first.
 */
#define TENANT_RECEIVER_FORMAT "%s/%s"

static inline uint64_t chains_tenant_room(uint64_t quota)
{
	return quota ? quota / 2 : UINT64_MAX;
}

static inline size_t chains_count(const Kvy__ChainSet *chains)
{
	return chains->n_parents;
}

static inline const struct digest *chains_key(const Kvy__ChainSet *chains, size_t index)
{
	return (const struct digest *)chains->keys.data + index;
}

static inline const struct digest *chains_layout(const Kvy__ChainSet *chains)
{
	return (const struct digest *)chains->layout.data;
}

/* The blocks whose flag is set, which must include their parents. For message_free(). */
Kvy__ChainSet *chains_select(const Kvy__ChainSet *chains, const bool *chosen);

/* How this model's state is named and laid out in the block store. */
#pragma once

#include "engine/hook_client.h"
#include "engine/model.h"
#include "engine/snapshot_list.h"

#include <kvyard/kvyard.h>

#define BLOCK_FORMAT 1

/* Before each block's attention state. Its writer knew more of the prompt than the block covers. */
struct block_header {
	uint32_t format;
	uint32_t next_count;        /* 0 when no block was written after it */
	int32_t next[BLOCK_TOKENS]; /* of that block, so that a prompt that leaves it can find it */
	struct snapshot_list snapshots; /* up to the end of that block */
};

/* It does not change, so any thread may use it. */
struct cache {
	struct hook *hook;
	kvy_client *client;
	kvy_cancel *closing;
	kvy_identity identity; /* without an owner */
	uint32_t layout_tag;   /* equal on replicas that can use each other's blocks */
	size_t block_size;     /* with its header */
	size_t blocks_per_buffer;
	size_t snapshot_parts; /* blocks that each snapshot is cut into */
};

static inline size_t cache_block_size(const struct hook *hook)
{
	return sizeof(struct block_header) + hook->shared->layout.block_bytes;
}

/* The model has passed the self-test. NULL when an adapter cannot be read. */
struct cache *cache_create(const struct model *model, kvy_client *client, struct error *error);
void cache_destroy(struct cache *cache); /* safe on NULL */

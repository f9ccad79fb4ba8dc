/* What the two halves of the VRAM tier share: vram_device.c has its GPUs, and vram.c their mirrors.
 */
#pragma once

#include "store/internal.h"

#include <uthash.h>

/* It stays after its memory has gone, to remember when its block was last used. */
struct vram_mirror {
	struct mirror_key key;
	struct vram_device *device;
	struct gpu_block *block;
	uint64_t used_at; /* 0 for never */
	uint32_t users;
	bool valid;
	bool read;
	bool kept;
	bool forgotten; /* out of the table, and freed by its last user */
	struct vram_mirror *prev, *next;
	UT_hash_handle hh;
};

struct vram_device {
	struct gpu_id id;
	int ordinal;
	uint64_t memory, budget;
	uint64_t limit; /* the budget, or less beside engines */
	struct gpu_pool *pool;
	atomic_bool released;
	pthread_mutex_t downloading;
	struct gpu_stream *stream; /* for downloads; made by the first */
	bool failing;
	struct vram_mirror *mirrors;
	/* Those with memory and no user, oldest first: [0] were only put, and [1] were read. */
	struct vram_mirror *idle[2];
};

struct vram {
	pthread_mutex_t lock;
	struct store *store;
	void *pinned;
	uint64_t now; /* uses so far */
	uint64_t bytes, hits;
	size_t device_count;
	struct vram_device devices[GPU_MAX_DEVICES];
};

#define DEVICES_EACH(device, vram)                                                                 \
	for (struct vram_device * (device) = (vram)->devices;                                      \
	     (device) < (vram)->devices + (vram)->device_count; (device)++)

/* A block that must leave a GPU. It names no entry, as nothing references that. */
struct demotion {
	uint64_t generation, used_at, size;
	bool kept;
};

/* Its memory goes now, or else with its last user. */
void mirror_evict(struct vram *vram, struct vram_mirror *mirror);
/* Evicts a mirror unless it is kept. Either way, the demotion must then be finished. */
struct demotion demotion_begin(struct vram *vram, struct vram_mirror *mirror);
/* Without the lock. True if that took a copy to RAM. */
bool demotion_finish(struct vram *vram, const struct demotion *demotion, bool may_copy);

/*
 * The VRAM tier: on each GPU, mirrors of the blocks that clients on that GPU use most. When a block
 * leaves RAM, one of its mirrors is *kept*: the entry counts on it, so it goes only by way of
 * vram_demote_block(). The tier's lock comes after the shards', and is never held across a CUDA
 * call.
 */
#pragma once

#include "store/entry.h"

/* NULL, with a warning if one was asked for, where there can be no tier. */
struct vram *vram_create(struct store *store, const struct gpu_budget *budget, struct iovec ram);
/* Before the entries go. Safe on NULL. */
void vram_destroy(struct vram *vram);
void vram_add_usage(struct vram *vram, struct store_usage *usage);

/* A block, or a put that may become one. Whoever names it has a reference to the entry. */
struct mirror_key {
	struct store_entry *entry;
	uint64_t generation;
};

/* These four call no CUDA, and are for a locked entry. */

/* False when no mirror can be kept. */
bool vram_keep(struct vram *vram, struct mirror_key key);
/* Whether the kept mirror is still good. */
bool vram_is_kept(struct vram *vram, struct mirror_key key);
void vram_discard_kept(struct vram *vram, struct mirror_key key);
/* For a generation that is no longer served. */
void vram_forget(struct vram *vram, struct mirror_key key);

/* One use of a mirror's memory, which stays until vram_end(). */
struct vram_use {
	struct vram_mirror *mirror; /* NULL when the block has no place on this GPU */
	const struct iovec *runs;   /* in device memory */
	bool empty;                 /* the user is to fill it */
};

enum vram_purpose {
	VRAM_PUT,
	VRAM_GET,
};

enum vram_outcome {
	VRAM_UNTRIED, /* or the copy failed, which says nothing of the mirror */
	VRAM_GOOD,
	VRAM_DAMAGED,
};

/* Makes room if it must, so it may wait for the GPU, and the caller holds no shard. */
struct vram_use vram_begin(struct vram *vram, int ordinal, struct mirror_key key, size_t size,
                           enum vram_purpose purpose);
/* Only a get of a mirror that is there. It works under a shard's lock. */
struct vram_use vram_begin_hit(struct vram *vram, int ordinal, struct mirror_key key);
/* Zeroes the use. The caller holds no shard. */
void vram_end(struct vram *vram, struct vram_use *use, enum vram_outcome outcome);

/* Copies the kept mirror to RAM, and waits. The caller holds no shard, and verifies the bytes. */
bool vram_download(struct vram *vram, struct mirror_key key, struct store_span into);

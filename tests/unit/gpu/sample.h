/* Chains of random blocks, and an engine's memory of each kind to hold them. */
#pragma once

#include "worker.h"

#define PLANES 4
#define PAGES_PER_BLOCK 2
#define BLOCK_PAGES ((size_t)PLANES * PAGES_PER_BLOCK)

enum memory_kind {
	MEMORY_HOST,
	MEMORY_DEVICE,
	MEMORY_PAGED,
	MEMORY_KINDS,
};

struct gpu_sample {
	uint32_t seed; /* of its tokens */
	size_t count, size;
	uint8_t *bytes;
};

/* size is a multiple of BLOCK_PAGES. */
struct gpu_sample sample_new(uint32_t seed, size_t count, size_t size);

struct kv {
	enum memory_kind kind;
	size_t count, block_size;
	kvy_block *chain;
	size_t size;
	uint8_t *memory;
	uint8_t *background; /* what it held at first */
	void *planes[PLANES];
	uint32_t *table;
	kvy_pages pages;
	kvy_gpu_memory gpu;
	size_t done; /* by the last put or get */
};

/* With the sample's prefixes, and noise for bytes. */
struct kv *kv_blank(enum memory_kind kind, const struct gpu_sample *sample);
struct kv *kv_filled(enum memory_kind kind, const struct gpu_sample *sample);
void kv_free(struct kv *kv);

kvy_status kv_put(struct kv *kv, kvy_client *client, const kvy_call *call, unsigned flags);
kvy_status kv_get(struct kv *kv, kvy_client *client, const kvy_call *call, const kvy_identity *id);
/* Whether it holds the sample's first count blocks, and no other byte has changed. */
bool kv_holds(const struct kv *kv, const struct gpu_sample *sample, size_t count);

/* Both as Alice, and whole. */
void sample_put(const struct gpu_sample *sample, enum memory_kind kind, unsigned flags);
void sample_expect(const struct gpu_sample *sample, enum memory_kind kind);

/* Has a host client take all of RAM for a moment, which then holds nothing. */
void empty_ram(size_t budget);

extern const struct test_case tier_cases[];
/* Runs one suite on each tier with each kind of memory. */
void run_conformance(const char *title, bool has_vram);

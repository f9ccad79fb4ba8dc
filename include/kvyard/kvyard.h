/* libkvyard: store and fetch KV blocks on a kvyard worker. */
#ifndef KVYARD_KVYARD_H
#define KVYARD_KVYARD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KVY_API __attribute__((visibility("default")))

#define KVY_MAX_BLOCK_BYTES ((size_t)256 << 20)
#define KVY_MAX_CHAIN 16384      /* blocks in one call */
#define KVY_MAX_FIELD_BYTES 4096 /* one field of an identity */

/* On anything but KVY_OK, recompute. The numbers are part of the wire protocol. */
typedef enum kvy_status {
	KVY_OK = 0,
	KVY_MISS_ABSENT = 1,
	KVY_MISS_INCOMPATIBLE = 2, /* held, but only in another layout */
	KVY_MISS_NOT_COMMITTED = 3,
	KVY_MISS_EVICTING = 4,
	KVY_MISS_QUARANTINED = 5,
	KVY_MISS_UNAVAILABLE = 6, /* no worker could be reached */
	KVY_MISS_TIMEOUT = 7,
	KVY_CANCELLED = 8,
	KVY_INCOMPATIBLE = 9, /* the generation belongs to another identity */
	KVY_UNAUTHORIZED = 10,
	KVY_CHECKSUM_MISMATCH = 11,
	KVY_QUOTA_EXCEEDED = 12,
	KVY_NO_SPACE = 13,
	KVY_IO_ERROR = 14,
	KVY_TOO_LARGE = 15,
	KVY_INVALID_ARGUMENT = 16,
	KVY_STALE_HANDLE = 17,
	KVY_UNKNOWN = 18, /* a put that may or may not have been committed */
} kvy_status;

/* The constant's name without "KVY_". */
KVY_API const char *kvy_status_name(kvy_status status);

/* Everything that a block's bytes depend on besides its tokens. NULL and "" are the same value. */
typedef struct kvy_identity {
	/* Owner. An empty tenant means the key's own; any other must be the key's. */
	const char *tenant;
	const char *domain;
	/* Logical key. */
	const char *model;
	const char *config;
	const char *tokenizer;
	const char *adapter;
	const char *extra;
	/* Layout. */
	const char *abi;
	const char *dtype;
	const char *quant;
	const char *shard;
	const char *rope;
	const char *block_tokens;
} kvy_identity;

/* Names a block's tokens and all those before it. */
typedef struct kvy_prefix {
	uint8_t bytes[32];
} kvy_prefix;

/* parent is NULL for the first block of a sequence. */
KVY_API kvy_prefix kvy_prefix_extend(const kvy_prefix *parent, const uint32_t *tokens,
                                     size_t count);

/* One block of a chain. Each function says which fields it reads and fills. */
typedef struct kvy_block {
	kvy_prefix prefix;
	uint64_t generation;
	void *data;
	size_t size;
} kvy_block;

typedef struct kvy_client kvy_client;
typedef struct kvy_cancel kvy_cancel;

/* Options of one call. NULL, or a zero field, takes the default. */
typedef struct kvy_call {
	uint32_t timeout_ms; /* for the whole call; 5000 by default */
	kvy_cancel *cancel;
	const char *api_key; /* in place of the client's */
} kvy_call;

/*
 * urls is a comma-separated list of unix:///path and tcp://host:port, tried in order. Nothing is
 * connected until the first call. Any number of threads may share a client.
 */
KVY_API kvy_status kvy_open(const char *urls, const char *api_key, kvy_client **client);
KVY_API void kvy_close(kvy_client *client);

/* Once triggered, from any thread, it ends every call that is given it. */
KVY_API kvy_cancel *kvy_cancel_create(void);
KVY_API void kvy_cancel_trigger(kvy_cancel *cancel);
KVY_API void kvy_cancel_destroy(kvy_cancel *cancel);

/*
 * Finds the longest usable prefix of a chain, which the worker pulls from peers if need be. Reads
 * each prefix, and fills generation and size of the first *found blocks. Returns KVY_OK when all
 * were found, or else why the next was not.
 */
KVY_API kvy_status kvy_lookup(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                              kvy_block *chain, size_t count, size_t *found);

/*
 * Copies blocks into data, whose capacity is size, and sets size to the length. The first *got are
 * whole and verified; the other buffers hold nothing usable, and the result says why.
 */
KVY_API kvy_status kvy_get(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                           kvy_block *chain, size_t count, size_t *got);

#define KVY_PUT_DURABLE 1U

/*
 * Stores consecutive blocks that follow parent (NULL at the start of a sequence), and fills
 * generation of the first *stored. A block that is already held keeps its bytes and generation.
 */
KVY_API kvy_status kvy_put(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                           const kvy_prefix *parent, kvy_block *chain, size_t count, unsigned flags,
                           size_t *stored);

#ifdef __cplusplus
}
#endif

#endif

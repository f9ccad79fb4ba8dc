/* How much context a model gets for its memory, and how much memory that takes. No I/O. */
#pragma once

#include "llama/gguf.h"

#define ENGINE_DEFAULT_SLOTS 4
#define ENGINE_MAX_SLOTS 128
#define ENGINE_MAX_CONTEXT (1U << 24)
#define ENGINE_BATCH_TOKENS 512 /* of one decode */

/* The adapter's buffers for blocks on their way: each holds a batch's KV, within this size. */
#define TRANSFER_BUFFERS 3
#define TRANSFER_BUFFER_MAX (32 * MIB)

struct memory_request {
	uint64_t slots;         /* llama-server gets one more, for moving blocks */
	uint64_t context;       /* 0 chooses */
	uint64_t kv_tokens;     /* 0 chooses */
	bool own_context;       /* the choice may pass 8,192 tokens */
	const char *cache_type; /* NULL or empty for f16 */
	uint64_t extra_bytes;   /* of adapters and the projector */
};

struct memory_plan {
	uint64_t context;      /* tokens of one request */
	uint64_t kv_tokens;    /* of all running requests together; at least the context */
	uint64_t batch_tokens; /* more than ENGINE_BATCH_TOKENS where an input cannot be split */
	uint64_t bytes;        /* weights, KV and buffers, of llama-server and the adapter */
};

/*
 * The most that fits the allowance, or else the least that the model can run in. So an allowance
 * of 0 gives what it needs, and one of UINT64_MAX all that it can use.
 */
struct memory_plan memory_plan(const struct gguf_model *model, const struct memory_request *request,
                               uint64_t allowance);
/* Whether llama-server keeps KV in this type, which is in lower case. */
bool cache_type_check(const char *type, struct error *error);

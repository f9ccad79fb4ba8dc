/* The adapter's end of the hook: the shared memory, and commands on the slots. Any thread. */
#pragma once

#include "base/error.h"
#include "engine/hook/protocol.h"
#include "llama/memory_plan.h"

#include <kvyard/kvyard.h>
#include <pthread.h>

#define SNAPSHOT_MAX_BYTES (8 * GIB)

/* Only pages that have been used take memory. */
struct hook {
	struct hook_memory *shared;
	int fd;
	const char *socket;

	char *snapshot; /* for whoever holds snapshot_lock */
	pthread_mutex_t snapshot_lock;
	size_t snapshot_bytes; /* of the largest, as the self-test expects it */

	char *free_buffers[TRANSFER_BUFFERS]; /* each has room for the largest block */
	size_t free_count;
	pthread_mutex_t buffer_lock;
	pthread_cond_t buffer_returned;
};

struct hook *hook_create(size_t slots, size_t context, struct error *error);
void hook_destroy(struct hook *hook); /* safe on NULL */

/* Gives the pages of the snapshot area back. */
void hook_free_snapshot(struct hook *hook);

/* Waits for one. Holders only wait for the server and the store, which have deadlines. */
char *hook_take_buffer(struct hook *hook);
void hook_return_buffer(struct hook *hook, char *buffer);

static inline bool hook_needs_snapshots(const struct hook *hook)
{
	return hook->shared->layout.recurrent || hook->shared->layout.window;
}

/* Blocks in shared memory, which cover the tokens from `first` to `end`. */
struct block_run {
	size_t first, end;
	char *data;
	size_t stride;
	size_t last_size; /* the last block may be short */
};

/* Only the slot's leaseholder may call these. Exports may run beside its request. */
bool hook_measure(struct hook *hook, unsigned slot);
bool hook_export(struct hook *hook, unsigned slot, struct block_run *run); /* sets last_size */
/*
 * libllama trusts the bytes: verify them first. `stored` has their generations, or is NULL. A run
 * from position 0 replaces all that the slot held.
 */
bool hook_import(struct hook *hook, unsigned slot, const struct block_run *run,
                 const kvy_block *stored);
/* Returns its size, or 0. `data` lies in the snapshot area. */
size_t hook_save_snapshot(struct hook *hook, unsigned slot, size_t position, char *data);
bool hook_load_snapshot(struct hook *hook, unsigned slot, const char *data, size_t size);
/* Of an idle slot. Valid until the next command; NULL on failure. */
const int32_t *hook_read_tokens(struct hook *hook, unsigned slot, size_t *count);
/* Ends a restore: the server then takes the slot to hold these tokens. */
bool hook_write_tokens(struct hook *hook, unsigned slot, const int32_t *tokens, size_t count);

/* Has the slot's next request, given the returned seed, begin its reply with these tokens. */
uint32_t hook_replay(struct hook *hook, unsigned slot, const int32_t *tokens, size_t count);

/* Around a request that samples. False if its grammar came to allow no token. */
void hook_begin_reply(struct hook *hook, unsigned slot, uint32_t seed);
bool hook_end_reply(struct hook *hook, unsigned slot);

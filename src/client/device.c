/*
 * Gets into and puts from device memory, a window's worth of blocks at a time. One kernel launch
 * moves them between the window and the caller's memory, and takes their checksums. The worker
 * reaches a window on the device itself; one on the host is filled and emptied through the socket.
 */
#include "block/checksum.h"
#include "client/client.h"
#include "gpu/pages.h"
#include "gpu/window.h"

#include <sys/param.h>
#include <time.h>

#define BATCH_BYTES (64 * MIB)
#define BATCH_BLOCKS 256
#define POLL_TIME (MILLISECOND / 20)

struct device_call {
	struct client_exchange exchange; /* first, so that an attempt can find the rest */
	kvy_gpu_memory memory;
	int ordinal;
	struct iovec *runs; /* of one block */
	bool awaited;       /* the caller's stream */
};

struct device_batch {
	struct client_exchange exchange; /* of these blocks alone */
	struct gpu_window *window;
	kvy_block blocks[BATCH_BLOCKS]; /* whose data is in the window */
	uint32_t checksums[BATCH_BLOCKS];
};

typedef kvy_status batch_step(struct device_call *call, struct device_batch *batch);

static size_t size_of(const struct device_call *call, size_t index)
{
	if (call->memory.pages)
		return pages_block_size(call->memory.pages);
	return MIN(call->exchange.chain[index].size, KVY_MAX_BLOCK_BYTES);
}

/* Nothing of ours is queued behind it, so giving up leaves nothing that could write later. */
static kvy_status await_stream(struct device_call *call, struct gpu_stream *stream)
{
	bool working = call->awaited || gpu_mark(stream, call->memory.stream);

	while (working && !call->awaited) {
		kvy_status status = timeout_check(&call->exchange.timeout);

		if (status != KVY_OK)
			return status;
		working = gpu_poll_mark(stream, &call->awaited);
		if (working && !call->awaited)
			nanosleep(&(struct timespec){0, POLL_TIME}, NULL);
	}
	return working ? KVY_OK : KVY_IO_ERROR;
}

static kvy_status open_batch(struct device_call *call, struct device_batch *batch)
{
	struct client_exchange *whole = &call->exchange;
	size_t first = whole->done, count = 0, size = 0;

	do
		size += window_slot(size_of(call, first + count++));
	while (count < BATCH_BLOCKS && first + count < whole->count &&
	       size + window_slot(size_of(call, first + count)) <= BATCH_BYTES);
	kvy_status status = exchange_open_window(whole, call->ordinal, size);
	if (status != KVY_OK)
		return status;

	batch->window = whole->connection->window;
	batch->exchange = *whole;
	batch->exchange.parent = first ? &whole->chain[first - 1].prefix : whole->parent;
	batch->exchange.chain = batch->blocks;
	batch->exchange.count = count;
	batch->exchange.done = 0;
	batch->exchange.in_window = batch->window->kind == WINDOW_ON_DEVICE;
	for (size_t i = 0, offset = 0; i < count; offset += window_slot(batch->blocks[i++].size)) {
		const kvy_block *block = &whole->chain[first + i];

		batch->blocks[i] =
			(kvy_block){block->prefix, block->generation,
		                    batch->window->memory + offset, size_of(call, first + i)};
	}
	return await_stream(call, batch->window->stream);
}

static struct block_name name_of(const struct device_batch *batch, size_t index)
{
	return block_name_of(&batch->exchange.connection->scope, &batch->blocks[index].prefix);
}

/* Scatters or gathers the first count blocks, and leaves their checksums in the batch. */
static bool move(struct device_call *call, struct device_batch *batch, size_t count, bool scatter)
{
	for (size_t i = 0, index = call->exchange.done; i < count; i++, index++) {
		const struct iovec slot = {batch->blocks[i].data, batch->blocks[i].size};
		const struct block_name name = name_of(batch, i);

		if (call->memory.pages)
			pages_locate(call->memory.pages, index, call->runs);
		else
			*call->runs =
				(struct iovec){call->exchange.chain[index].data, slot.iov_len};
		batch->checksums[i] = checksum_begin(&name);
		gpu_copy_checksummed(batch->window->stream, scatter ? call->runs : &slot,
		                     scatter ? &slot : call->runs, slot.iov_len,
		                     &batch->checksums[i]);
	}
	return !gpu_wait(batch->window->stream);
}

/* Brings the leading blocks into the window, with the checksums that they should have. */
static kvy_status receive_batch(struct device_batch *batch, uint32_t *expected, size_t *received)
{
	struct client_exchange *exchange = &batch->exchange;
	struct link *link = &exchange->connection->link;

	exchange_send_request(exchange, FRAME_GET);
	for (*received = 0; *received < exchange->count; ++*received) {
		kvy_block *block = &batch->blocks[*received];
		struct block_head head;
		kvy_status status =
			channel_receive_head(link, block->size, &head, &exchange->timeout);

		if (status == KVY_OK && !exchange->in_window) {
			struct payload payload = {&(struct iovec){block->data, head.hit.size},
			                          .left = head.hit.size};

			status = channel_receive_payload(link, &payload, &exchange->timeout);
		}
		if (status != KVY_OK)
			return status;
		block->generation = head.hit.generation;
		block->size = head.hit.size;
		expected[*received] = head.checksum;
	}
	return KVY_OK;
}

static kvy_status get_batch(struct device_call *call, struct device_batch *batch)
{
	struct client_exchange *exchange = &batch->exchange;
	uint32_t expected[BATCH_BLOCKS];
	size_t received;
	kvy_status status = receive_batch(batch, expected, &received);

	if (received && !move(call, batch, received, true))
		return KVY_IO_ERROR;
	for (; exchange->done < received; exchange->done++) {
		const kvy_block *block = &batch->blocks[exchange->done];
		struct link *link = &exchange->connection->link;

		if (batch->checksums[exchange->done] != expected[exchange->done]) {
			if (channel_is_open(link))
				channel_report_mismatch(
					link, 0,
					&(struct wanted){block->prefix, block->generation, 0},
					&exchange->timeout);
			return KVY_CHECKSUM_MISMATCH;
		}
		if (call->memory.pages && block->size != pages_block_size(call->memory.pages))
			return KVY_INCOMPATIBLE;
	}
	/* A batch is pinned all at once, which a quota or a small RAM tier may not allow. */
	return received && (status == KVY_QUOTA_EXCEEDED || status == KVY_NO_SPACE) ? KVY_OK
	                                                                            : status;
}

static kvy_status put_batch(struct device_call *call, struct device_batch *batch)
{
	struct client_exchange *exchange = &batch->exchange;
	struct link *link = &exchange->connection->link;
	bool in_doubt = call->exchange.committed;

	if (!move(call, batch, exchange->count, false))
		return KVY_IO_ERROR;
	exchange_send_request(exchange, FRAME_PUT);
	for (size_t i = 0; i < exchange->count; i++) {
		const kvy_block *block = &batch->blocks[i];

		if (!exchange->in_window) {
			link_queue(link, FRAME_DATA, KVY_OK, &(struct data_head){block->size},
			           sizeof(struct data_head));
			kvy_status status =
				channel_send(link, block->data, block->size, &exchange->timeout);
			if (status != KVY_OK)
				return status;
		}
		link_queue(link, FRAME_COMMIT, KVY_OK, &(struct commit){batch->checksums[i]},
		           sizeof(struct commit));
		call->exchange.committed = true;
	}
	kvy_status status = exchange_await_hits(exchange, false);
	/* An answer settles this attempt, but an earlier one only if all is now stored. */
	if (channel_is_open(link))
		call->exchange.committed = in_doubt && status != KVY_OK;
	return status;
}

static kvy_status run_batch(struct device_call *call, batch_step *step)
{
	struct client_exchange *whole = &call->exchange;
	struct device_batch batch;
	kvy_status status = open_batch(call, &batch);

	if (status != KVY_OK)
		return status;
	status = step(call, &batch);
	for (size_t i = 0; i < batch.exchange.done; i++, whole->done++) {
		whole->chain[whole->done].generation = batch.blocks[i].generation;
		whole->chain[whole->done].size = batch.blocks[i].size;
	}
	/* The worker's GPU may be what failed, so the rest goes through the socket. */
	if (status == KVY_IO_ERROR && batch.exchange.in_window &&
	    channel_is_open(&whole->connection->link)) {
		whole->connection->unshared = true;
		return KVY_OK;
	}
	return status;
}

static kvy_status run_batches(struct client_exchange *exchange, batch_step *step)
{
	kvy_status status = exchange_await_owner(exchange);

	while (status == KVY_OK && exchange->done < exchange->count) {
		status = timeout_check(&exchange->timeout);
		if (status == KVY_OK)
			status = run_batch((struct device_call *)exchange, step);
	}
	return status;
}

static kvy_status attempt_get(struct client_exchange *exchange)
{
	return run_batches(exchange, get_batch);
}

static kvy_status attempt_put(struct client_exchange *exchange)
{
	return run_batches(exchange, put_batch);
}

/* A kernel that strays would end every use of CUDA in the caller's process. */
static kvy_status check_memory(struct device_call *call)
{
	const struct client_exchange *exchange = &call->exchange;
	const kvy_pages *pages = call->memory.pages;
	kvy_status status = pages ? pages_check(pages, exchange->count) : KVY_OK;

	if (status != KVY_OK)
		return status;
	if (!gpu_current(&call->ordinal))
		return KVY_IO_ERROR;
	for (size_t i = 0; pages && i < pages->plane_count; i++)
		if (!gpu_reaches(pages->planes[i], pages_plane_size(pages)))
			return KVY_INVALID_ARGUMENT;
	for (size_t i = 0; !pages && i < exchange->count; i++)
		if (!gpu_reaches(exchange->chain[i].data, size_of(call, i)))
			return KVY_INVALID_ARGUMENT;
	return KVY_OK;
}

static kvy_status run(const struct client_exchange *exchange, const kvy_call *options,
                      const kvy_gpu_memory *memory, exchange_attempt *attempt, size_t *done)
{
	struct device_call call = {*exchange, .memory = memory ? *memory : (kvy_gpu_memory){0}};
	const kvy_pages *pages = call.memory.pages;

	if (done)
		*done = 0;
	if (exchange->count > KVY_MAX_CHAIN)
		return KVY_TOO_LARGE;
	if (exchange->count && !exchange->chain)
		return KVY_INVALID_ARGUMENT;
	for (size_t i = 0; attempt == attempt_put && !pages && i < exchange->count; i++)
		if (exchange->chain[i].size > KVY_MAX_BLOCK_BYTES)
			return KVY_TOO_LARGE;
	kvy_status status = check_memory(&call);
	if (status != KVY_OK)
		return status;
	/* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): pages_check() refuses 0 */
	call.runs = calloc(pages ? pages_run_count(pages) : 1, sizeof(*call.runs));
	if (!call.runs)
		return KVY_NO_SPACE;
	status = exchange_run(&call.exchange, options, attempt, done);
	free(call.runs);
	return call.exchange.committed ? KVY_UNKNOWN : status;
}

kvy_status kvy_get_gpu(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                       kvy_block *chain, size_t count, const kvy_gpu_memory *memory, size_t *got)
{
	const struct client_exchange exchange = {
		.client = client, .id = id, .chain = chain, .count = count};

	return run(&exchange, call, memory, attempt_get, got);
}

kvy_status kvy_put_gpu(kvy_client *client, const kvy_call *call, const kvy_identity *id,
                       const kvy_prefix *parent, kvy_block *chain, size_t count, unsigned flags,
                       const kvy_gpu_memory *memory, size_t *stored)
{
	const struct client_exchange exchange = {.client = client,
	                                         .id = id,
	                                         .parent = parent,
	                                         .flags = flags,
	                                         .chain = chain,
	                                         .count = count};

	return run(&exchange, call, memory, attempt_put, stored);
}

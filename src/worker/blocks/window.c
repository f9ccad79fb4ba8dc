/* A client's window in device memory. All that waits for a GPU runs on the plane's pool. */
#include "base/log.h"
#include "loop/pool.h"
#include "worker/blocks/connection.h"

#include <string.h>
#include <sys/param.h>

#define MAX_BATCH_BLOCKS 256

bool op_in_window(const struct block_op *op)
{
	return op->request->flags & REQUEST_IN_WINDOW;
}

bool window_admits(const struct block_connection *connection, const struct frame *frame)
{
	const struct link_request *request = frame->body;
	size_t size = 0;

	if (!(request->flags & REQUEST_IN_WINDOW))
		return true;
	for (size_t i = 0; i < frame->count; i++)
		size += window_slot(request->blocks[i].size);
	return connection->window && size <= connection->window->size &&
	       (frame->type == FRAME_GET || frame->type == FRAME_PUT);
}

static enum flow await_gpu(struct block_connection *connection, loop_task *work, step *next)
{
	struct pool *pool = connection->loop->plane->gpu_threads;

	if (pool_submit(pool, work, NULL, connection))
		return connection_await_store(connection, next);
	connection->store_status = KVY_IO_ERROR;
	return connection_go(connection, next);
}

/* The client answers a failure by giving up its window, so each is logged once. */
static void answer(struct block_connection *connection, const char *failure)
{
	if (failure)
		log_warn("a GPU client's blocks will go through its socket: %s", failure);
	connection->waiter.done(connection->waiter.context, failure ? KVY_IO_ERROR : KVY_OK);
}

static void map_window(void *context)
{
	struct block_connection *connection = context;
	struct block_op *op = &connection->op;
	struct error error;

	gpu_window_destroy(connection->window);
	connection->window = gpu_window_import(op->ordinal, &op->handle, &error);
	if (!connection->window)
		error_prefix(&error, "cannot map its memory");
	answer(connection, connection->window ? NULL : error.message);
}

static enum flow on_mapped(struct block_connection *connection)
{
	connection->op.status = connection->store_status;
	return op_report_and_end(connection);
}

enum flow window_attach(struct block_connection *connection, const struct attachment *attachment)
{
	struct block_op *op = &connection->op;
	struct gpu_id id;

	memcpy(&id, attachment->device, sizeof(id));
	memcpy(&op->handle, attachment->handle, sizeof(op->handle));
	op->status = keyring_check(connection->loop->plane->keyring, &connection->access);
	if (connection->access.kind == ACCESS_PEER ||
	    !transport_is_local(&connection->link.transport))
		op->status = KVY_UNAUTHORIZED;
	op->ordinal =
		store_has_vram(connection->store) ? store_find_gpu(connection->store, &id) : -1;
	if (op->status == KVY_OK && op->ordinal < 0)
		op->status = KVY_NO_SPACE;
	if (op->status != KVY_OK)
		return op_report_and_end(connection);
	return await_gpu(connection, map_window, on_mapped);
}

static void unmap_window(void *window)
{
	gpu_window_destroy(window);
}

void window_detach(struct block_connection *connection)
{
	struct pool *pool = connection->loop->plane->gpu_threads;

	if (connection->window && !pool_submit(pool, unmap_window, NULL, connection->window))
		gpu_window_destroy(connection->window);
	connection->window = NULL;
}

static struct iovec take_slot(struct block_connection *connection, size_t index)
{
	struct block_op *op = &connection->op;
	size_t size = op->request->blocks[index].size;
	struct iovec slot = {connection->window->memory + op->window_offset, size};

	op->window_offset += window_slot(size);
	return slot;
}

static void copy_out(void *context)
{
	struct block_connection *connection = context;
	struct block_op *op = &connection->op;
	struct iovec *targets = xreallocarray(NULL, op->done, sizeof(*targets));

	for (size_t i = 0; i < op->done; i++)
		targets[i] = take_slot(connection, i);
	gpu_window_enter(connection->window);
	const char *failure = store_copy_to_gpu(connection->store, connection->window, op->pins,
	                                        targets, op->done);
	free(targets);
	answer(connection, failure);
}

static enum flow on_copied_out(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (connection->store_status != KVY_OK) {
		op->status = connection->store_status;
		return op_report_and_end(connection);
	}
	for (size_t i = 0; i < op->done; i++) {
		const struct block_head head = {op->hits[i], store_pin_checksum(op->pins[i])};

		link_queue(&connection->link, FRAME_BLOCK, KVY_OK, &head, sizeof(head));
	}
	return op->status == KVY_OK ? op_end(connection) : op_report_and_end(connection);
}

enum flow window_deliver(struct block_connection *connection)
{
	return await_gpu(connection, copy_out, on_copied_out);
}

bool window_has_copied(const struct block_op *op)
{
	return op->received < op->batch_first + op->batch_count;
}

void window_end_batch(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	for (size_t i = 0; i < op->batch_count; i++)
		if (op->batch[i].write)
			store_abort(connection->store, op->batch[i].write);
	free(op->batch);
	op->batch = NULL;
	op->batch_first = op->batch_count = 0;
}

/* The block that is reserved, and as many of those after it as can be. */
static void begin_batch(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	size_t most = MIN(op->count - op->received, MAX_BATCH_BLOCKS);
	struct store_write *write = op->write;

	window_end_batch(connection);
	op->write = NULL;
	op->batch = xcalloc(most, sizeof(*op->batch));
	op->batch_first = op->received;
	for (size_t next = op->received;;) {
		op->batch[op->batch_count++] =
			(struct store_gpu_put){write, .source = take_slot(connection, next++)};
		if (op->batch_count == most ||
		    !store_may_reserve_ahead(connection->store, write,
		                             op->request->blocks[next].size) ||
		    !op_reserve_absent(connection, next, &write))
			return;
	}
}

static void copy_in(void *context)
{
	struct block_connection *connection = context;
	struct block_op *op = &connection->op;

	gpu_window_enter(connection->window);
	answer(connection, store_copy_from_gpu(connection->store, connection->window, op->batch,
	                                       op->batch_count));
}

static enum flow take_from_batch(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	struct store_gpu_put *put = &op->batch[op->received - op->batch_first];

	if (op->status == KVY_OK) {
		op->write = put->write;
		op->payload.checksum = put->checksum;
		put->write = NULL;
	}
	return connection_go(connection, await_data);
}

static enum flow on_copied_in(struct block_connection *connection)
{
	connection->op.status = connection->store_status;
	return take_from_batch(connection);
}

enum flow window_receive(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	op->unannounced = 0;
	if (window_has_copied(op))
		return take_from_batch(connection);
	if (op->write) {
		begin_batch(connection);
		return await_gpu(connection, copy_in, on_copied_in);
	}
	take_slot(connection, op->received);
	return connection_go(connection, await_data);
}

/*
 * Puts and reservations. The client streams a whole chain without waiting, so after a failure the
 * rest is read and dropped.
 */
#include "block/checksum.h"
#include "worker/blocks/connection.h"

static bool is_durable(const struct block_op *op)
{
	return op->request->flags & REQUEST_DURABLE;
}

static void record(struct block_op *op, kvy_status status, uint64_t generation, size_t size)
{
	op->status = status;
	if (status == KVY_OK)
		op->hits[op->done++] = (struct hit){generation, (uint32_t)size};
}

static kvy_status reserve_named(struct block_connection *connection, size_t index,
                                const struct block_name *name, struct store_write **write)
{
	struct block_op *op = &connection->op;
	struct digest parent;
	bool has_parent = op_parent(connection, index, &parent);

	return store_reserve(connection->store, &op->owner, name, has_parent ? &parent : NULL,
	                     op->request->blocks[index].size, write);
}

static void reserve(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	struct block_name name = op_name(connection, op->received);

	op->status = reserve_named(connection, op->received, &name, &op->write);
	op->payload.checksum = checksum_begin(&name);
}

bool op_reserve_absent(struct block_connection *connection, size_t index,
                       struct store_write **write)
{
	struct block_name name = op_name(connection, index);
	struct store_hit held;

	return store_lookup(connection->store, &connection->op.owner, &name, &held) != KVY_OK &&
	       reserve_named(connection, index, &name, write) == KVY_OK;
}

static enum flow await_payload(struct block_connection *connection)
{
	return connection_go(connection,
	                     op_in_window(&connection->op) ? window_receive : await_data);
}

static enum flow on_confirmed(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (connection->store_status == KVY_MISS_ABSENT)
		reserve(connection);
	else
		record(op, connection->store_status, op->generation, op->unannounced);
	return await_payload(connection);
}

/* A put that would lose to a held block needs no room, and evicts nothing. */
static enum flow put_held(struct block_connection *connection, const struct block_name *name,
                          const struct store_hit *held)
{
	struct block_op *op = &connection->op;

	if (held->in_memory && !is_durable(op)) {
		record(op, KVY_OK, held->generation, held->size);
		return await_payload(connection);
	}
	op->status = store_confirm(connection->store, &op->owner, name, is_durable(op),
	                           &connection->waiter, &op->generation);
	return op->status == KVY_OK ? connection_await_store(connection, on_confirmed)
	                            : await_payload(connection);
}

enum flow serve_put(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (op->received == op->count)
		return op_report_and_end(connection);
	op->payload = (struct payload){0};
	op->unannounced = op->request->blocks[op->received].size;
	if (window_has_copied(op))
		return await_payload(connection);
	if (op->status == KVY_OK && op->type == FRAME_PUT) {
		struct block_name name = op_name(connection, op->received);
		struct store_hit held;

		if (store_lookup(connection->store, &op->owner, &name, &held) == KVY_OK)
			return put_held(connection, &name, &held);
	}
	if (op->status == KVY_OK)
		reserve(connection);
	if (op->type == FRAME_RESERVE) {
		if (op->status != KVY_OK)
			return op_report_and_end(connection);
		op_report(connection);
		connection->cutoff = clock_now() + op->request->lease_ms * MILLISECOND;
	}
	return await_payload(connection);
}

static enum flow next_block(struct block_connection *connection)
{
	connection->op.received++;
	return connection_go(connection, serve_put);
}

static enum flow on_committed(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	record(op, connection->store_status, op->generation,
	       op->request->blocks[op->received].size);
	return next_block(connection);
}

static kvy_status judge(struct block_connection *connection, uint32_t checksum)
{
	if (connection->op.unannounced)
		return KVY_IO_ERROR;
	if (connection->op.payload.checksum != checksum)
		return KVY_CHECKSUM_MISMATCH;
	return op_check_access(connection);
}

static enum flow commit(struct block_connection *connection, uint32_t checksum)
{
	struct block_op *op = &connection->op;
	struct store_write *write = op->write;
	bool later = false;

	if (!write)
		return next_block(connection);
	op->write = NULL;
	op->status = judge(connection, checksum);
	if (op->status != KVY_OK) {
		store_abort(connection->store, write);
		return next_block(connection);
	}
	/* A commit that arrives within its lease has its own time to reach the disk. */
	if (op->type == FRAME_RESERVE)
		connection->cutoff = clock_now() + KVY_MAX_WAIT_MS * MILLISECOND;
	kvy_status status = store_commit(connection->store, write, checksum, is_durable(op),
	                                 &connection->waiter, &op->generation, &later);
	if (status == KVY_OK && later)
		return connection_await_store(connection, on_committed);
	connection->store_status = status;
	return on_committed(connection);
}

static enum flow receive_data(struct block_connection *connection)
{
	enum flow flow = link_receive_payload(&connection->link, &connection->op.payload);

	return flow == FLOW_DONE ? connection_go(connection, await_data) : flow;
}

enum flow await_data(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	struct frame frame;
	enum flow flow = link_receive(&connection->link, &frame);

	if (flow != FLOW_DONE)
		return flow;
	if (frame.type == FRAME_COMMIT)
		return commit(connection, ((const struct commit *)frame.body)->checksum);
	if (frame.type == FRAME_RELEASE && op->type == FRAME_RESERVE)
		return op_report_and_end(connection);
	const struct data_head *head = frame.body;
	if (frame.type != FRAME_DATA || head->size > op->unannounced)
		return FLOW_BROKEN;
	if (op->write && !op->payload.runs)
		op->payload.runs = store_write_payload(op->write).runs;
	op->payload.left = head->size;
	op->unannounced -= head->size;
	return connection_go(connection, receive_data);
}

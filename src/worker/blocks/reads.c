/* Lookups, gets and pins, which turn to peers on a miss; and removals. */
#include "loop/pool.h"
#include "worker/blocks/connection.h"
#include "worker/blocks/pull.h"

#include <sys/param.h>

#define LOOKUPS_A_STEP 64

static void on_pulled(void *context)
{
	struct block_pull *pull = context;
	struct block_connection *connection = pull->asker;

	if (connection) {
		struct block_op *op = &connection->op;

		if (pull->other_layout)
			op->pull_status = KVY_MISS_INCOMPATIBLE;
		else if (clock_now() >= op->pull_by)
			op->pull_status = KVY_MISS_TIMEOUT;
		op->pull = NULL;
		op->pull_by = 0;
		connection_pump(connection);
	}
	pull_destroy(pull);
}

void op_abandon_pull(struct block_op *op)
{
	if (!op->pull)
		return;
	op->pull->asker = NULL;
	op->pull = NULL;
	op->pull_by = 0;
	op->pull_status = KVY_MISS_TIMEOUT;
}

void op_start_pull(struct block_connection *connection, struct block_pull *pull)
{
	struct block_op *op = &connection->op;
	struct pull_order *order = &pull->order;

	order->peer_key = connection->access.peer_key;
	order->layout = connection->scope.layout;
	for (size_t i = 0; i < order->count; i++)
		pull->hints[i] = block_hint(op->owner.tenant_id, &order->keys[i]);
	pull->reply_to = connection->loop->mailbox;
	pull->done = on_pulled;
	pull->asker = connection;
	op->pull = pull;
	op->has_pulled = true;
	op->done_before_pull = op->done;
	pull_start(pull);
}

static bool start_pull(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	struct block_pull *pull =
		pull_create(connection->loop->plane->puller, &op->owner, op->count - op->done);

	if (!pull)
		return false;
	struct pull_order *order = &pull->order;
	/*
	 * It may outlast the answer a little: long enough to tell a stalled peer from a slow one.
	 */
	order->deadline = connection->cutoff + SECOND;
	order->has_parent = op_parent(connection, op->done, &order->parent);
	for (size_t i = 0; i < order->count; i++)
		order->keys[i] = op_name(connection, op->done + i).key;
	pull->grant = connection->access.secret;
	op_start_pull(connection, pull);
	return true;
}

/* The same step runs again after a pull, or else with the operation's status set. */
static enum flow missed(struct block_connection *connection, kvy_status status)
{
	struct block_op *op = &connection->op;
	bool lacking = status >= KVY_MISS_ABSENT && status <= KVY_MISS_QUARANTINED;
	/* A generation names this worker's copy, which no peer can bring back. */
	bool any_copy = !op->request->blocks[op->done].generation;

	if (lacking && any_copy && op->pull_by && start_pull(connection))
		return FLOW_DONE;
	if ((status == KVY_MISS_ABSENT && op->pull_status != KVY_OK) ||
	    (status == KVY_MISS_NOT_COMMITTED && op->pull_status == KVY_MISS_TIMEOUT))
		status = op->pull_status;
	op->status = status;
	return FLOW_MORE;
}

static bool is_finished(const struct block_op *op)
{
	return op->status != KVY_OK || op->done == op->count;
}

enum flow serve_lookup(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	struct block_name names[LOOKUPS_A_STEP];
	struct store_hit hits[LOOKUPS_A_STEP];
	size_t count = is_finished(op) ? 0 : MIN(LOOKUPS_A_STEP, op->count - op->done);
	kvy_status status;

	for (size_t i = 0; i < count; i++)
		names[i] = op_name(connection, op->done + i);
	count = store_lookup_chain(connection->store, &op->owner, names, count, hits, &status);
	for (size_t i = 0; i < count; i++) {
		op->on_disk += !hits[i].in_memory;
		op->hits[op->done++] = (struct hit){hits[i].generation, (uint32_t)hits[i].size};
	}
	if (status != KVY_OK)
		return missed(connection, status);
	return is_finished(op) ? op_report_and_end(connection) : FLOW_MORE;
}

static void unpin(struct block_connection *connection)
{
	store_release(connection->store, connection->op.pin);
	connection->op.pin = NULL;
}

static enum flow on_sent(struct block_connection *connection)
{
	unpin(connection);
	connection->op.done++;
	return connection_go(connection, serve_acquire);
}

static enum flow use_pin(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	struct store_span span = store_pin_payload(op->pin);
	const struct block_head head = {
		{store_pin_generation(op->pin), (uint32_t)store_pin_size(op->pin)},
		store_pin_checksum(op->pin)};

	if (op->type == FRAME_GET && head.hit.size > op->request->blocks[op->done].size) {
		op->status = KVY_TOO_LARGE;
		return connection_go(connection, serve_acquire);
	}
	if (op->type == FRAME_GET)
		op->sent_bytes += head.hit.size;
	if (op->type == FRAME_PIN || op_in_window(op)) {
		if (!op->pins)
			op->pins = xreallocarray(NULL, op->count, sizeof(*op->pins));
		op->hits[op->done] = head.hit;
		op->pins[op->done++] = op->pin;
		op->pin = NULL;
		return connection_go(connection, serve_acquire);
	}
	link_queue(&connection->link, FRAME_BLOCK, KVY_OK, &head, sizeof(head));
	connection->sending = (struct payload){.runs = span.runs, .left = span.size};
	return connection_go(connection, on_sent);
}

static enum flow on_read_from_disk(struct block_connection *connection)
{
	if (connection->store_status == KVY_OK)
		return use_pin(connection);
	unpin(connection);
	connection->step = serve_acquire;
	return missed(connection, connection->store_status);
}

static enum flow await_release(struct block_connection *connection)
{
	struct frame frame;
	enum flow flow = link_receive(&connection->link, &frame);

	if (flow != FLOW_DONE)
		return flow;
	if (frame.type != FRAME_RELEASE)
		return FLOW_BROKEN;
	link_queue(&connection->link, FRAME_RESULT, KVY_OK, NULL, 0);
	return op_end(connection);
}

static enum flow finish_acquiring(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (op->type == FRAME_GET && op->pins)
		return window_deliver(connection);
	if (op->type == FRAME_GET && op->status == KVY_OK)
		return op_end(connection); /* the last block says it all */
	if (!op->pins)
		return op_report_and_end(connection);
	op_report(connection);
	op_add_to_stats(connection);
	op->status = KVY_OK;
	connection->cutoff = clock_now() + op->request->lease_ms * MILLISECOND;
	return connection_go(connection, await_release);
}

/* Once one block of a chain has come from disk, those after it most likely will too. */
static void read_ahead(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	size_t depth = store_read_ahead_depth(connection->store, op->pin);

	op->foreseen = MAX(op->foreseen, op->done + 1);
	for (; op->foreseen < MIN(op->count, op->done + 1 + depth); op->foreseen++) {
		struct block_name name = op_name(connection, op->foreseen);

		store_read_ahead(connection->store, &op->owner, &name,
		                 op->request->blocks[op->foreseen].generation);
	}
}

enum flow serve_acquire(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	struct store_pin *pin;
	bool later = false;

	if (is_finished(op))
		return finish_acquiring(connection);
	struct block_name name = op_name(connection, op->done);
	int gpu = op_in_window(op) ? connection->window->ordinal : STORE_NO_GPU;
	kvy_status status = store_acquire_on(connection->store, gpu, &op->owner, &name,
	                                     op->request->blocks[op->done].generation,
	                                     &connection->waiter, &pin, &later);
	if (status != KVY_OK)
		return missed(connection, status);
	op->pin = pin;
	op->on_disk += later || op->done < op->foreseen;
	if (later || op->foreseen)
		read_ahead(connection);
	return later ? connection_await_store(connection, on_read_from_disk) : use_pin(connection);
}

enum flow serve_invalidate(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (is_finished(op))
		return op_report_and_end(connection);
	struct block_name name = op_name(connection, op->done);
	kvy_status status = store_invalidate(connection->store, &op->owner, &name,
	                                     op->request->blocks[op->done++].generation);
	/* That it is already gone is success, so that a retry gives the same answer. */
	if (status > KVY_MISS_QUARANTINED && status != KVY_STALE_HANDLE)
		op->status = status;
	return FLOW_MORE;
}

static void check_suspect(void *context)
{
	struct block_connection *connection = context;
	struct block_op *op = &connection->op;
	struct block_name name = op_name(connection, 0);

	store_suspect(connection->store, &op->owner, &name, op->request->blocks[0].generation);
	connection->waiter.done(connection->waiter.context, KVY_OK);
}

/* A few bytes ask for the checksum of up to 256 MiB, which must not hold up the loop. */
enum flow serve_suspect(struct block_connection *connection)
{
	if (connection->op.status == KVY_OK &&
	    pool_submit(connection->loop->plane->checker, check_suspect, NULL, connection))
		return connection_await_store(connection, op_report_and_end);
	return op_report_and_end(connection);
}

/* Lookups, gets and pins, which turn to peers on a miss; and removals. */
#include "loop/pool.h"
#include "worker/blocks/connection.h"
#include "worker/blocks/pull.h"

#include <sys/param.h>

#define LOOKUPS_A_STEP 64

/* Such a get sends each block as soon as it is here, and holds none after that. */
static bool is_streamed(const struct block_op *op)
{
	return op->type == FRAME_GET && !op_in_window(op);
}

static void stop_watching(struct block_op *op)
{
	arrival_watch_cancel(op->watch);
	op->watch = NULL;
}

static void wake(struct block_connection *connection)
{
	if (!connection->op.awaits_pull)
		return;
	connection->op.awaits_pull = false;
	connection_pump(connection);
}

static void on_arrived(void *context)
{
	struct block_connection *connection = context;

	connection->op.watch = NULL;
	wake(connection);
}

static void take_result(struct block_op *op, struct block_pull *pull)
{
	bool late = clock_now() >= op->pull_by;
	/* A run that brought anything earns the next, so the runs come to an end. */
	bool has_more = pull->order.overflow ? pull->brought > 0 : pull->store_failed;

	if (pull->other_layout)
		op->pull_status = KVY_MISS_INCOMPATIBLE;
	else if (late)
		op->pull_status = KVY_MISS_TIMEOUT;
	op->overflows_below = has_more ? SIZE_MAX : op->pulled_from + pull->brought;
	op->overflow = pull->order.overflow;
	pull->order.overflow = NULL;
	if (late || !is_streamed(op))
		op->pull_by = 0;
}

static void on_pulled(void *context)
{
	struct block_pull *pull = context;
	struct block_connection *connection = pull->asker;

	if (connection) {
		connection->op.pull = NULL;
		stop_watching(&connection->op);
		take_result(&connection->op, pull);
		wake(connection);
	}
	pull_destroy(pull);
}

void op_abandon_pull(struct block_op *op)
{
	if (!op->pull)
		return;
	stop_watching(op);
	op->pull->asker = NULL;
	op->pull = NULL;
	op->awaits_pull = false;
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
	op->awaits_pull = !is_streamed(op);
	op->pulled_from = op->done;
	if (!op->has_pulled)
		op->done_before_pull = op->done;
	op->has_pulled = true;
	pull_start(pull);
}

static bool start_pull(struct block_connection *connection, size_t count)
{
	struct block_op *op = &connection->op;
	struct block_pull *pull = pull_create(connection->loop->plane->puller, &op->owner, count);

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
	if (op->overflow_length)
		order->overflow = overflow_create(connection->store, count);
	pull->grant = connection->access.secret;
	op_start_pull(connection, pull);
	return true;
}

/* For a block that the store refused, or evicted before this reader came to it. */
static bool start_overflow(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (op->done >= op->overflows_below || (op->overflow_length && op->done == op->pulled_from))
		return false;
	if (!op->overflow_length)
		op->overflow_length = overflow_run_length(op->done, op->sent_bytes);
	overflow_destroy(op->overflow);
	op->overflow = NULL;
	return start_pull(connection, MIN(op->overflow_length, op->count - op->done));
}

static bool has_pull(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (op->pull)
		return true;
	if (!op->pull_by)
		return false;
	return op->has_pulled ? start_overflow(connection)
	                      : start_pull(connection, op->count - op->done);
}

static enum flow await_pull(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (!is_streamed(op) || op->watch) {
		op->awaits_pull = true;
		return FLOW_DONE;
	}
	struct block_name name = op_name(connection, op->done);
	op->watch = arrivals_watch(&connection->loop->plane->arrivals,
	                           block_hint(op->owner.tenant_id, &name.key),
	                           connection->loop->mailbox, on_arrived, connection);
	return FLOW_MORE; /* the block may have come just before the watch */
}

/* The same step runs again once the block may be here, or else with the operation's status set. */
static enum flow missed(struct block_connection *connection, kvy_status status)
{
	struct block_op *op = &connection->op;
	bool lacking = status >= KVY_MISS_ABSENT && status <= KVY_MISS_QUARANTINED;
	/* A generation names this worker's copy, which no peer can bring back. */
	bool any_copy = !op->request->blocks[op->done].generation;

	if (lacking && any_copy && has_pull(connection))
		return await_pull(connection);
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
	struct block_op *op = &connection->op;

	if (op->pin)
		unpin(connection);
	stop_watching(op);
	op->done++;
	return connection_go(connection, serve_acquire);
}

static enum flow send_block(struct block_connection *connection, const struct block_head *head,
                            struct store_span span)
{
	struct block_op *op = &connection->op;

	if (head->hit.size > op->request->blocks[op->done].size) {
		op->status = KVY_TOO_LARGE;
		return connection_go(connection, serve_acquire);
	}
	op->sent_bytes += head->hit.size;
	link_queue(&connection->link, FRAME_BLOCK, KVY_OK, head, sizeof(*head));
	connection->sending = (struct payload){.runs = span.runs, .left = span.size};
	return connection_go(connection, on_sent);
}

static enum flow use_pin(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	const struct block_head head = {
		{store_pin_generation(op->pin), (uint32_t)store_pin_size(op->pin)},
		store_pin_checksum(op->pin)};

	if (is_streamed(op))
		return send_block(connection, &head, store_pin_payload(op->pin));
	if (op->type == FRAME_GET && head.hit.size > op->request->blocks[op->done].size) {
		op->status = KVY_TOO_LARGE;
		return connection_go(connection, serve_acquire);
	}
	if (op->type == FRAME_GET)
		op->sent_bytes += head.hit.size;
	if (!op->pins)
		op->pins = xreallocarray(NULL, op->count, sizeof(*op->pins));
	op->hits[op->done] = head.hit;
	op->pins[op->done++] = op->pin;
	op->pin = NULL;
	return connection_go(connection, serve_acquire);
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

/* NULL unless the next block is in the overflow, and the request takes any copy of it. */
static const struct overflow_block *next_in_overflow(const struct block_op *op)
{
	size_t index = op->done - op->pulled_from;

	if (!op->overflow || index >= op->overflow->count || !op->overflow->blocks[index].write ||
	    op->request->blocks[op->done].generation)
		return NULL;
	return &op->overflow->blocks[index];
}

enum flow serve_acquire(struct block_connection *connection)
{
	struct block_op *op = &connection->op;
	struct store_pin *pin;
	bool later = false;

	if (is_finished(op))
		return finish_acquiring(connection);
	const struct overflow_block *passing = next_in_overflow(op);
	if (passing)
		return send_block(connection, &passing->head, store_write_payload(passing->write));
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

/* GET, MGET and EXISTS. Each verifies a value before it answers, and turns to peers on a miss. */
#include "worker/blocks/pull.h"
#include "worker/resp/session.h"

/* Below redis-py's timeout. The pull goes on after that, for the next read. */
#define PULL_PATIENCE (3 * SECOND)
#define PULL_TIME (10 * SECOND)
#define CHECKSUMS_A_COPY 4 /* in the same time */

static stage begin_key, look;

static void let_go(struct resp_task *task)
{
	value_release(task->found.value);
	task->found.value = NULL;
}

static enum flow end_key(struct resp_session *session)
{
	let_go(&session->task);
	session->task.next++;
	return session_go(session, begin_key);
}

/* After one pull that took too long, the rest of the command does without. */
static bool start_pull(struct resp_session *session)
{
	struct block_connection *connection = session->connection;
	struct block_op *op = &connection->op;

	if (session->task.pulled || op->pull_status == KVY_MISS_TIMEOUT)
		return false;
	struct block_pull *pull =
		pull_create(connection->loop->plane->puller, &session->task.key.owner, 1);
	if (!pull)
		return false;
	session->task.pulled = true;
	pull->order.keys[0] = session->task.key.name.key;
	pull->order.deadline = clock_now() + PULL_TIME;
	op->owner = session->task.key.owner;
	op->pull_by = clock_now() + PULL_PATIENCE;
	op_start_pull(connection, pull);
	return true;
}

static enum flow missed(struct resp_session *session, kvy_status status)
{
	let_go(&session->task);
	if (status >= KVY_MISS_ABSENT && status <= KVY_MISS_QUARANTINED && start_pull(session)) {
		session->stage = look;
		return FLOW_DONE;
	}
	session->tenant->misses++;
	session_lock_stats(session)->misses[STATS_RESP][status]++;
	session_unlock_stats(session);
	if (!session->task.counts)
		reply_nil(session);
	return end_key(session);
}

static enum flow send_value(struct resp_session *session)
{
	struct payload payload = value_reply(session->task.found.value);
	size_t size = payload.left - 2;

	reply_header(session, '$', size);
	while (size <= SMALL_VALUE_BYTES && payload.left) {
		struct iovec piece = payload_piece(&payload);

		reply_bytes(session, piece.iov_base, piece.iov_len);
		payload_advance(&payload, piece.iov_len, false);
	}
	session->connection->sending = payload;
	return session_go(session, end_key);
}

static void count_hit(struct resp_session *session)
{
	const struct resp_task *task = &session->task;
	enum found_in place = task->found.later ? FOUND_ON_DISK : FOUND_IN_RAM;
	struct block_stats *stats = session_lock_stats(session);

	/* The EXISTS that promised the value has counted it. */
	stats->hits[STATS_RESP][task->pulled ? FOUND_ON_PEER : place] += !task->found.promised;
	if (!task->counts)
		stats->read_bytes +=
			store_pin_payload(task->found.value->pin).size - VALUE_OVERHEAD;
	session_unlock_stats(session);
	session->tenant->hits++;
}

static enum flow inspect(struct resp_session *session)
{
	struct resp_keyspace *keyspace = session->service->keyspace;
	struct resp_task *task = &session->task;
	size_t before = task->check.rest.left;
	enum check_result result = value_check_step(&task->check, task->found.value);

	session->effort += (before - task->check.rest.left) / CHECKSUMS_A_COPY;
	if (result == UNFINISHED)
		return FLOW_MORE;
	if (result == DAMAGED || !keyspace_accepts(keyspace, &task->found, &task->check.trailer)) {
		keyspace_discard(keyspace, &task->key, &task->found, result == DAMAGED);
		return missed(session, result == DAMAGED ? KVY_MISS_QUARANTINED : KVY_MISS_ABSENT);
	}
	count_hit(session);
	if (!task->counts)
		return send_value(session);
	keyspace_hold(keyspace, &task->key, &task->found, clock_now());
	task->count++;
	return end_key(session);
}

static enum flow on_found(struct resp_session *session)
{
	struct resp_task *task = &session->task;

	if (task->found.later && session->connection->store_status != KVY_OK)
		return missed(session, session->connection->store_status);
	value_check_begin(&task->check, task->found.value, &task->key.name);
	return session_go(session, inspect);
}

static enum flow look(struct resp_session *session)
{
	struct block_connection *connection = session->connection;
	struct resp_task *task = &session->task;
	kvy_status status = keyspace_find(session->service->keyspace, &task->key, !task->counts,
	                                  &connection->waiter, &task->found);

	if (status != KVY_OK)
		return missed(session, status);
	session->stage = on_found;
	return task->found.later ? connection_await_store(connection, connection->step) : FLOW_MORE;
}

static enum flow begin_key(struct resp_session *session)
{
	struct resp_task *task = &session->task;

	if (task->next == task->command->count)
		return task->counts ? answer_number(session, task->count) : session_done(session);
	session_name_key(session, task->next);
	task->pulled = false;
	session->connection->cutoff = clock_now() + COMMAND_TIME;
	return look(session);
}

enum flow serve_get(struct resp_session *session)
{
	session->task.next = 1;
	return begin_key(session);
}

enum flow serve_mget(struct resp_session *session)
{
	reply_header(session, '*', session->task.command->count - 1);
	return serve_get(session);
}

enum flow serve_exists(struct resp_session *session)
{
	session->task.counts = true;
	return serve_get(session);
}

/* GET, MGET and EXISTS. Each verifies a value before it answers, and turns to peers on a miss. */
#include "worker/blocks/pull.h"
#include "worker/resp/session.h"

/* Below redis-py's timeout. The pull goes on after that, for the next read. */
#define PULL_PATIENCE (3 * SECOND)
#define PULL_TIME (10 * SECOND)
#define CHECKSUMS_A_COPY 4 /* in the same time */

static stage begin_key, look;

static void let_go(struct task *task)
{
	value_release(task->found.value);
	task->found.value = NULL;
}

static enum flow end_key(struct session *session)
{
	let_go(&session->task);
	session->task.next++;
	return session_go(session, begin_key);
}

/* After one pull that took too long, the rest of the command does without. */
static bool start_pull(struct session *session)
{
	struct connection *connection = session->connection;
	struct job *job = &connection->job;

	if (session->task.pulled || job->pull_status == KVY_MISS_TIMEOUT)
		return false;
	struct pull *pull = pull_create(connection->loop->plane->puller, 1);
	if (!pull)
		return false;
	session->task.pulled = true;
	pull->order.keys[0] = session->task.key.name.key;
	pull->order.deadline = clock_now() + PULL_TIME;
	job->owner = session->task.key.owner;
	job->pull_by = clock_now() + PULL_PATIENCE;
	job_start_pull(connection, pull);
	return true;
}

static enum flow missed(struct session *session, kvy_status status)
{
	let_go(&session->task);
	if (status >= KVY_MISS_ABSENT && status <= KVY_MISS_QUARANTINED && start_pull(session)) {
		session->stage = look;
		return FLOW_DONE;
	}
	session->ledger->misses++;
	session_open_tally(session)->misses[STATS_RESP][status]++;
	session_close_tally(session);
	if (!session->task.counts)
		reply_nil(session);
	return end_key(session);
}

static enum flow send_value(struct session *session)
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

static void count_hit(struct session *session)
{
	const struct task *task = &session->task;
	enum found_in place = task->found.later ? FOUND_ON_DISK : FOUND_IN_RAM;
	struct block_stats *tally = session_open_tally(session);

	/* The EXISTS that promised the value has counted it. */
	tally->hits[STATS_RESP][task->pulled ? FOUND_ON_PEER : place] += !task->found.promised;
	if (!task->counts)
		tally->read_bytes +=
			store_pin_payload(task->found.value->pin).size - VALUE_OVERHEAD;
	session_close_tally(session);
	session->ledger->hits++;
}

static enum flow inspect(struct session *session)
{
	struct keyspace *keyspace = session->service->keyspace;
	struct task *task = &session->task;
	size_t before = task->inspection.rest.left;
	enum verdict verdict = inspection_step(&task->inspection, task->found.value);

	session->effort += (before - task->inspection.rest.left) / CHECKSUMS_A_COPY;
	if (verdict == UNFINISHED)
		return FLOW_MORE;
	if (verdict == DAMAGED ||
	    !keyspace_accepts(keyspace, &task->found, &task->inspection.trailer)) {
		keyspace_discard(keyspace, &task->key, &task->found, verdict == DAMAGED);
		return missed(session, verdict == DAMAGED ? KVY_MISS_QUARANTINED : KVY_MISS_ABSENT);
	}
	count_hit(session);
	if (!task->counts)
		return send_value(session);
	keyspace_hold(keyspace, &task->key, &task->found, clock_now());
	task->tally++;
	return end_key(session);
}

static enum flow on_found(struct session *session)
{
	struct task *task = &session->task;

	if (task->found.later && session->connection->store_status != KVY_OK)
		return missed(session, session->connection->store_status);
	inspection_begin(&task->inspection, task->found.value, &task->key.name);
	return session_go(session, inspect);
}

static enum flow look(struct session *session)
{
	struct connection *connection = session->connection;
	struct task *task = &session->task;
	kvy_status status = keyspace_find(session->service->keyspace, &task->key, !task->counts,
	                                  &connection->waiter, &task->found);

	if (status != KVY_OK)
		return missed(session, status);
	session->stage = on_found;
	return task->found.later ? connection_await_store(connection, connection->step) : FLOW_MORE;
}

static enum flow begin_key(struct session *session)
{
	struct task *task = &session->task;

	if (task->next == task->command->count)
		return task->counts ? answer_number(session, task->tally) : session_done(session);
	session_name_key(session, task->next);
	task->pulled = false;
	session->connection->cutoff = clock_now() + COMMAND_TIME;
	return look(session);
}

enum flow serve_get(struct session *session)
{
	session->task.next = 1;
	return begin_key(session);
}

enum flow serve_mget(struct session *session)
{
	reply_header(session, '*', session->task.command->count - 1);
	return serve_get(session);
}

enum flow serve_exists(struct session *session)
{
	session->task.counts = true;
	return serve_get(session);
}

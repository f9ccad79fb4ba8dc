/* SET and DEL. */
#include "worker/resp/session.h"

#define MAX_LIFETIME (HOUR * 24 * 365 * 100)

static bool reserve(struct resp_session *session, size_t size, struct store_write **write)
{
	const struct resp_key *key = &session->task.key;

	session->task.value_size = size;
	session->task.refusal = store_reserve(session->connection->store, &key->owner, &key->name,
	                                      NULL, size + VALUE_OVERHEAD, write);
	return session->task.refusal == KVY_OK;
}

/* Without room, the operation's payload drops what it is given. */
static void make_room(struct resp_session *session, size_t size)
{
	struct block_op *op = &session->connection->op;
	struct store_write *write;

	session_name_key(session, 1);
	/* The older value is served until the new one is whole, unless only one of them fits. */
	if (!reserve(session, size, &write) &&
	    (!keyspace_delete(session->service->keyspace, &session->task.key) ||
	     !reserve(session, size, &write)))
		return;
	op->write = write;
	op->payload = payload_begin(write, &session->task.key.name);
}

static enum flow await_value(struct resp_session *session)
{
	enum flow flow = session_receive(session, &session->connection->op.payload);

	return flow == FLOW_DONE ? session_go(session, await_command) : flow;
}

enum flow receive_value(struct resp_session *session, size_t size)
{
	struct block_connection *connection = session->connection;

	connection->op.payload = (struct payload){.left = size};
	session->task.received = true;
	if (session->tenant &&
	    keyring_check(connection->loop->plane->keyring, &connection->access) == KVY_OK)
		make_room(session, size);
	return session_go(session, await_value);
}

/* NULL, or what is wrong with the options. */
static const char *read_lifetime(const struct resp_command *command, kvy_duration *lifetime)
{
	const size_t option = SET_VALUE_INDEX + 1;
	kvy_duration unit = command_has(command, option, "EX") ? SECOND : MILLISECOND;
	uint64_t count;

	*lifetime = 0;
	if (command->count == option)
		return NULL;
	if (command->count != option + 2 || (unit != SECOND && !command_has(command, option, "PX")))
		return "syntax error; SET takes EX seconds or PX milliseconds, and no other option";
	if (!command_number(command, option + 1, &count) || !count ||
	    count > (uint64_t)(MAX_LIFETIME / unit))
		return "invalid expire time in 'set' command; it is above 0, and 100 years at most";
	*lifetime = (kvy_duration)count * unit;
	return NULL;
}

static void count_set(struct resp_session *session, bool stored)
{
	const struct resp_task *task = &session->task;
	/* One that had its room was overtaken by a purge. */
	kvy_status refusal = task->refusal ? task->refusal : KVY_STALE_HANDLE;
	struct block_stats *stats = session_lock_stats(session);

	stats->puts[STATS_RESP][stored ? KVY_OK : refusal]++;
	stats->written_bytes += stored ? task->value_size : 0;
	session_unlock_stats(session);
	if (stored)
		return;
	session->tenant->dropped_sets++;
	session->service->dropped_sets++;
}

/*
 * A value that the store refuses is answered like one that was evicted at once: LMCache's native
 * client reads five bytes of any reply, and would take the rest of an error for later replies.
 */
enum flow serve_set(struct resp_session *session)
{
	struct resp_keyspace *keyspace = session->service->keyspace;
	struct block_op *op = &session->connection->op;
	struct resp_task *task = &session->task;
	kvy_duration lifetime;

	const char *objection = read_lifetime(task->command, &lifetime);
	if (objection)
		return answer_error(session, "ERR %s", objection);
	if (task->received) {
		/* The tenant may have been purged since, and the key set again. */
		session_name_key(session, 1);
	} else {
		size_t size = task->command->arguments[SET_VALUE_INDEX].size;

		op->payload = (struct payload){.left = size};
		make_room(session, size);
		payload_write(&op->payload, command_text(task->command, SET_VALUE_INDEX), size);
		session->effort += size;
	}
	struct store_write *write = op->write;
	op->write = NULL;
	if (!write)
		keyspace_delete(keyspace, &task->key);
	count_set(session,
	          write && keyspace_set(keyspace, &task->key, write, &op->payload, lifetime));
	return answer_status(session, "OK");
}

enum flow serve_del(struct resp_session *session)
{
	struct resp_task *task = &session->task;

	if (++task->next == task->command->count)
		return answer_number(session, task->count);
	session_name_key(session, task->next);
	task->count += keyspace_delete(session->service->keyspace, &task->key);
	return session_go(session, serve_del);
}

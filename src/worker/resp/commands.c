/* The table of commands, who may run them, and MULTI, which only queues them. */
#include "worker/resp/session.h"

#include <utlist.h>

enum resp_verb_trait {
	BEFORE_AUTH = 1 << 0,
	UNQUEUED = 1 << 1,
};

struct resp_verb {
	const char *name;
	stage *serve;
	size_t least, most; /* arguments after the name */
	unsigned traits;
};

void transaction_drop_first(struct resp_transaction *transaction)
{
	struct resp_command *first = transaction->commands;

	DL_DELETE(transaction->commands, first);
	transaction->count--;
	transaction->footprint -= command_footprint(first);
	command_finish(first);
	free(first);
}

void transaction_discard(struct resp_transaction *transaction)
{
	while (transaction->commands)
		transaction_drop_first(transaction);
	transaction->state = TRANSACTION_NONE;
}

static enum flow enqueue(struct resp_session *session)
{
	struct resp_transaction *transaction = &session->transaction;
	struct resp_command *command = xmalloc(sizeof(*command));

	*command = session->parser.command;
	session->parser.command = (struct resp_command){0};
	DL_APPEND(transaction->commands, command);
	transaction->count++;
	transaction->footprint += command_footprint(command);
	return answer_status(session, "QUEUED");
}

static enum flow serve_multi(struct resp_session *session)
{
	if (session->transaction.state != TRANSACTION_NONE)
		return answer_error(session, "ERR MULTI calls can not be nested");
	session->transaction.state = TRANSACTION_OPEN;
	return answer_status(session, "OK");
}

static enum flow serve_exec(struct resp_session *session)
{
	struct resp_transaction *transaction = &session->transaction;

	if (transaction->state == TRANSACTION_NONE)
		return answer_error(session, "ERR EXEC without MULTI");
	if (transaction->state == TRANSACTION_ABORTED) {
		transaction_discard(transaction);
		return answer_error(session,
		                    "EXECABORT Transaction discarded because of previous errors.");
	}
	reply_header(session, '*', transaction->count);
	transaction->state = TRANSACTION_RUNNING;
	return session_done(session);
}

static enum flow serve_discard(struct resp_session *session)
{
	if (session->transaction.state == TRANSACTION_NONE)
		return answer_error(session, "ERR DISCARD without MULTI");
	transaction_discard(&session->transaction);
	return answer_status(session, "OK");
}

static enum flow serve_quit(struct resp_session *session)
{
	reply_bytes(session, "+OK\r\n", 5);
	return session_quit(session);
}

static const struct resp_verb verbs[] = {
	{"GET", serve_get, 1, 1, 0},
	{"SET", serve_set, 2, SIZE_MAX, 0},
	{"EXISTS", serve_exists, 1, SIZE_MAX, 0},
	{"MGET", serve_mget, 1, SIZE_MAX, 0},
	{"DEL", serve_del, 1, SIZE_MAX, 0},
	{"UNLINK", serve_del, 1, SIZE_MAX, 0},
	{"PING", serve_ping, 0, 1, 0},
	{"ECHO", serve_ping, 1, 1, 0},
	{"AUTH", serve_auth, 1, 2, BEFORE_AUTH},
	{"HELLO", serve_hello, 0, 6, BEFORE_AUTH},
	{"QUIT", serve_quit, 0, SIZE_MAX, BEFORE_AUTH | UNQUEUED},
	{"MULTI", serve_multi, 0, 0, UNQUEUED},
	{"EXEC", serve_exec, 0, 0, UNQUEUED},
	{"DISCARD", serve_discard, 0, 0, UNQUEUED},
	{"SELECT", serve_select, 1, 1, 0},
	{"CLIENT", serve_client, 1, SIZE_MAX, 0},
	{"CONFIG", serve_config, 1, SIZE_MAX, 0},
	{"INFO", serve_info, 0, 64, 0},
};

static const struct resp_verb *verb_of(const struct resp_command *command)
{
	for (size_t i = 0; i < COUNT_OF(verbs); i++)
		if (command_has(command, 0, verbs[i].name))
			return &verbs[i];
	return NULL;
}

static bool is_well_formed(struct resp_session *session, const struct resp_verb *verb)
{
	const struct resp_command *command = session->task.command;

	if (!verb)
		reply_error(session,
		            "ERR unknown command '%.64s'; kvyard is a cache, with GET, MGET, SET, "
		            "EXISTS and DEL",
		            command_text(command, 0));
	else if (command->count - 1 < verb->least || command->count - 1 > verb->most)
		reply_error(session, "ERR wrong number of arguments for '%s' command", verb->name);
	else
		return true;
	return false;
}

enum flow serve_command(struct resp_session *session)
{
	struct block_connection *connection = session->connection;
	struct resp_transaction *transaction = &session->transaction;
	const struct resp_verb *verb = verb_of(session->task.command);
	bool queues =
		transaction->state == TRANSACTION_OPEN || transaction->state == TRANSACTION_ABORTED;

	if (!verb || !(verb->traits & BEFORE_AUTH)) {
		if (!session->tenant)
			return answer_error(session, "NOAUTH Authentication required: give a "
			                             "tenant's API key as the password");
		kvy_status status =
			keyring_check(connection->loop->plane->keyring, &connection->access);
		/* A client that reads replies of fixed lengths is out of step after any error. */
		if (status != KVY_OK) {
			reply_refusal(session, status);
			return session_quit(session);
		}
	}
	if (!is_well_formed(session, verb)) {
		if (queues)
			transaction->state = TRANSACTION_ABORTED;
		return session_done(session);
	}
	return queues && !(verb->traits & UNQUEUED) ? enqueue(session) : verb->serve(session);
}

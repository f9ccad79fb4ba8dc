/* A session's input, its memory and its turns. */
#include "worker/resp/session.h"

#include <event2/buffer.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/param.h>

/* LMCache's native client never connects again, so dead clients are left to TCP's probes. */
#define IDLE_TIME (30 * 24 * HOUR)
#define PROBE_AFTER_SECONDS 300
#define LINGER_TIME SECOND

#define READ_BYTES (15 * KIB) /* with libevent's header, one of its chains of 16 KiB */
#define READ_AHEAD_BYTES (255 * KIB)
#define STAGE_EFFORT KIB
#define MAX_UNSENT (32 * KIB)

/* Memory for commands, transactions and input that waits. Only what is above the first counts. */
#define FREE_BUFFER (128 * KIB)
#define MAX_TENANT_BUFFER (256 * MIB)
#define MAX_WORKER_BUFFER GIB

static void set_charge(struct resp_session *session, size_t bytes)
{
	if (bytes == session->charged)
		return;
	session->tenant->buffered += bytes - session->charged;
	session->service->buffered += bytes - session->charged;
	session->charged = bytes;
}

/* Accounts for the session's memory. False when it has just grown past a limit. */
static bool charge(struct resp_session *session)
{
	size_t used = evbuffer_get_length(session->input) + session->transaction.footprint +
	              command_footprint(&session->parser.command);
	size_t excess = used - MIN(used, FREE_BUFFER);
	bool grew = excess > session->charged;

	if (!session->tenant)
		return !excess;
	set_charge(session, excess);
	return !grew || (session->tenant->buffered <= MAX_TENANT_BUFFER &&
	                 session->service->buffered <= MAX_WORKER_BUFFER);
}

void session_set_tenant(struct resp_session *session, struct resp_tenant *tenant)
{
	set_charge(session, 0);
	if (session->tenant)
		session->tenant->connections--;
	if (tenant)
		tenant->connections++;
	session->tenant = tenant;
}

static enum flow fill(struct resp_session *session, size_t size)
{
	struct iovec room;
	size_t moved;

	if (evbuffer_reserve_space(session->input, (ev_ssize_t)size, &room, 1) != 1)
		return FLOW_BROKEN;
	enum flow flow = transport_receive(&session->connection->link.transport, &room, 1, &moved);
	room.iov_len = flow == FLOW_DONE ? moved : 0;
	evbuffer_commit_space(session->input, &room, 1);
	return flow;
}

/* Gives the next bytes of input, for the caller to drain. */
static enum flow peek(struct resp_session *session, struct iovec *bytes)
{
	if (!evbuffer_get_length(session->input)) {
		/* The client is most likely waiting for the replies. */
		if (session->unsent)
			return FLOW_WANT_READ;
		enum flow flow = fill(session, READ_BYTES);
		if (flow != FLOW_DONE)
			return flow;
	}
	evbuffer_peek(session->input, -1, NULL, bytes, 1);
	bytes->iov_len = MIN(bytes->iov_len, READ_BYTES);
	return FLOW_DONE;
}

enum flow session_receive(struct resp_session *session, struct payload *payload)
{
	struct iovec piece;
	size_t moved = 0;
	enum flow flow;

	if (payload->runs && !evbuffer_get_length(session->input)) {
		piece = payload_piece(payload);
		flow = transport_receive_due(&session->connection->link.transport, &piece, 1,
		                             payload->left, &moved);
		if (flow == FLOW_DONE)
			payload_advance(payload, moved, true);
	} else if ((flow = peek(session, &piece)) == FLOW_DONE) {
		moved = MIN(piece.iov_len, payload->left);
		payload_write(payload, piece.iov_base, moved);
		evbuffer_drain(session->input, moved);
	}
	session->effort += moved;
	return flow == FLOW_DONE && payload->left ? FLOW_MORE : flow;
}

/*
 * Many clients write a whole pipeline before they read, so replies that cannot leave must not stop
 * the input. Past the limit it does stop, and the connection stalls unless its client reads.
 */
static void on_input_while_blocked(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct resp_session *session = context;

	if (!session->sending) {
		connection_pump(session->connection);
		return;
	}
	if (!charge(session) || session->tenant->buffered >= MAX_TENANT_BUFFER ||
	    session->service->buffered >= MAX_WORKER_BUFFER)
		return;
	enum flow flow = fill(session, READ_AHEAD_BYTES);
	charge(session);
	if (flow != FLOW_BROKEN)
		connection_pump(session->connection);
}

void session_read_ahead(struct block_connection *connection, bool sending)
{
	struct resp_session *session = connection->session;

	session->sending = sending;
	if (session->tenant)
		event_add(session->read_ahead, NULL);
}

void session_unwatch(struct block_connection *connection)
{
	event_del(connection->session->read_ahead);
}

bool session_has_pin(const struct block_connection *connection)
{
	return connection->session->task.found.value != NULL;
}

enum flow session_go(struct resp_session *session, stage *next)
{
	session->stage = next;
	return FLOW_MORE;
}

/* Closing with input unread would reset the connection, and could lose the last reply. */
static enum flow linger(struct resp_session *session)
{
	if (session->unsent)
		return FLOW_WANT_READ;
	shutdown(session->connection->link.transport.fd, SHUT_WR);
	return session_receive(session, &(struct payload){.left = SIZE_MAX});
}

enum flow session_quit(struct resp_session *session)
{
	session->connection->cutoff = clock_now() + LINGER_TIME;
	return session_go(session, linger);
}

/* Until it has a key, a connection keeps the deadline that it came with. */
static void allow(struct resp_session *session, kvy_duration time)
{
	if (session->tenant)
		session->connection->cutoff = clock_now() + time;
}

enum flow await_command(struct resp_session *session)
{
	struct resp_parser *parser = &session->parser;
	struct iovec bytes;
	size_t used;

	enum flow flow = peek(session, &bytes);
	if (flow != FLOW_DONE)
		return flow;
	if (parser->state == AT_START)
		allow(session, COMMAND_TIME);
	parser->keeps_values = session->transaction.state != TRANSACTION_NONE;
	enum parsed parsed = parser_feed(parser, bytes.iov_base, bytes.iov_len, &used);
	evbuffer_drain(session->input, used);
	session->effort += used;
	session->task.command = &parser->command;
	if (parsed == PARSED_ERROR) {
		reply_error(session, "ERR Protocol error: %s", parser->error);
		return session_quit(session);
	}
	if (!charge(session)) {
		reply_error(session, "OOM commands that wait take more than 128 KiB before AUTH, "
		                     "256 MiB for a tenant or 1 GiB for the worker");
		return session_quit(session);
	}
	if (parsed == PARSED_VALUE)
		return receive_value(session, parser->left);
	if (parsed == PARSED_COMMAND)
		return session_go(session, serve_command);
	/* A blank line has no reply, and leaves the connection idle. */
	return parser->state == AT_START ? session_done(session) : FLOW_MORE;
}

static void end_task(struct resp_session *session)
{
	struct block_op *op = &session->connection->op;

	if (op->write)
		store_abort(session->connection->store, op->write);
	op->write = NULL;
	op->pull_status = KVY_OK;
	value_release(session->task.found.value);
	session->task = (struct resp_task){0};
}

enum flow session_done(struct resp_session *session)
{
	struct resp_transaction *transaction = &session->transaction;

	if (transaction->commands && session->task.command == transaction->commands)
		transaction_drop_first(transaction);
	end_task(session);
	parser_clear(&session->parser);
	if (transaction->state == TRANSACTION_RUNNING && !transaction->commands)
		transaction_discard(transaction);
	charge(session);
	allow(session, transaction->state == TRANSACTION_NONE ? IDLE_TIME : COMMAND_TIME);
	if (transaction->state != TRANSACTION_RUNNING)
		return session_go(session, await_command);
	session->task.command = transaction->commands;
	return session_go(session, serve_command);
}

struct block_stats *session_lock_stats(struct resp_session *session)
{
	return block_stats_lock(&session->connection->loop->stats, session->tenant->tenant_id);
}

void session_unlock_stats(struct resp_session *session)
{
	block_stats_unlock(&session->connection->loop->stats);
}

void session_name_key(struct resp_session *session, size_t index)
{
	const struct resp_command *command = session->task.command;
	const struct block_connection *connection = session->connection;

	session->task.key = (struct resp_key){
		.tenant = session->tenant,
		.owner = connection->access.owner,
		.name = value_name(&connection->scope, command_text(command, index),
	                           command->arguments[index].size),
	};
	session->effort += command->arguments[index].size;
}

static enum flow run_stages(struct block_connection *connection)
{
	struct resp_session *session = connection->session;
	enum flow flow = FLOW_MORE;

	session_unwatch(connection);
	session->effort = session->unsent = 0;
	while (flow == FLOW_MORE && session->effort < LINK_PIECE && session->unsent < MAX_UNSENT &&
	       !connection->sending.left) {
		session->effort += STAGE_EFFORT;
		flow = session->stage(session);
	}
	return flow == FLOW_WANT_READ && session->unsent ? FLOW_MORE : flow;
}

void session_open(struct protocol *protocol, struct block_connection *connection)
{
	struct resp_session *session = xmalloc(sizeof(*session));
	int fd = connection->link.transport.fd;

	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){PROBE_AFTER_SECONDS}, sizeof(int));
	*session = (struct resp_session){
		.service = (struct resp_service *)protocol,
		.connection = connection,
		.stage = await_command,
		.input = evbuffer_new(),
		.read_ahead = event_new(loop_base(connection->loop->loop), fd, EV_READ,
	                                on_input_while_blocked, session),
	};
	connection->session = session;
	connection->step = run_stages;
}

void session_close(struct block_connection *connection)
{
	struct resp_session *session = connection->session;

	end_task(session);
	session_set_tenant(session, NULL);
	transaction_discard(&session->transaction);
	command_finish(&session->parser.command);
	event_free(session->read_ahead);
	evbuffer_free(session->input);
	free(session);
}

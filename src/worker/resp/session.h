/*
 * A Redis client on a connection of the block service. Like that, it is a chain of stages; but
 * many run in one of the connection's steps, so that a pipeline's replies leave together.
 */
#pragma once

#include "worker/blocks/connection.h"
#include "worker/resp/keyspace.h"
#include "worker/resp/parser.h"

/* Clients choose their commands by it; HELLO came with this one. */
#define REDIS_VERSION "6.0.0"
/* For a command to arrive, or one value to leave. */
#define COMMAND_TIME MINUTE

struct resp_service {
	struct protocol protocol;
	struct resp_keyspace *keyspace;
	struct timer *sweeper;
	char *url;
	_Atomic uint64_t dropped_sets;
	atomic_size_t buffered;
};

struct resp_session;
typedef enum flow stage(struct resp_session *session);

/* The command being served. A SET's write and payload, and a pull, are in the connection's
 * operation. */
struct resp_task {
	const struct resp_command *command;
	size_t next; /* the argument whose key is being served */
	uint64_t count;
	struct resp_key key;

	bool received;      /* a SET's value, or dropped */
	kvy_status refusal; /* of room for it */
	size_t value_size;

	bool counts; /* the values, and sends none */
	bool pulled; /* for this key */
	struct resp_found found;
	struct value_check check;
};

struct resp_transaction {
	enum {
		TRANSACTION_NONE,
		TRANSACTION_OPEN,
		TRANSACTION_ABORTED,
		TRANSACTION_RUNNING, /* its first command */
	} state;
	struct resp_command *commands;
	size_t count, footprint;
};

struct resp_session {
	struct resp_service *service;
	struct block_connection *connection;
	stage *stage;
	size_t effort, unsent; /* in this step, as bytes */

	struct evbuffer *input;
	struct event *read_ahead;
	bool sending; /* when that was last added */
	struct resp_parser parser;
	size_t charged; /* to the tenant's and the service's `buffered` */

	struct resp_tenant *tenant; /* NULL until a key is accepted */
	bool resp3;
	struct resp_task task;
	struct resp_transaction transaction;
};

/* session.c */
void session_open(struct protocol *protocol, struct block_connection *connection);
void session_read_ahead(struct block_connection *connection, bool sending);
void session_unwatch(struct block_connection *connection);
bool session_has_pin(const struct block_connection *connection);
void session_close(struct block_connection *connection);
stage await_command;
enum flow session_go(struct resp_session *session, stage *next);
/* Ends the task, and goes on to the next command. */
enum flow session_done(struct resp_session *session);
/* Sends what is queued, and closes. */
enum flow session_quit(struct resp_session *session);
void session_set_tenant(struct resp_session *session, struct resp_tenant *tenant);
/* Both are for its tenant's metrics, and lock them between the two calls. */
struct block_stats *session_lock_stats(struct resp_session *session);
void session_unlock_stats(struct resp_session *session);
/* Points the task's key at an argument. */
void session_name_key(struct resp_session *session, size_t index);
/* Moves bytes from the client into the payload. */
enum flow session_receive(struct resp_session *session, struct payload *payload);

/* reply.c */
void reply_bytes(struct resp_session *session, const void *bytes, size_t size);
void reply_header(struct resp_session *session, char type, uint64_t number);
void reply_string(struct resp_session *session, const char *bytes, size_t size);
void reply_text(struct resp_session *session, const char *text);
void reply_map(struct resp_session *session, size_t pairs);
void reply_nil(struct resp_session *session);
void reply_error(struct resp_session *session, const char *format, ...) PRINTF(2, 3);
/* These are whole replies, and end the task. */
enum flow answer_status(struct resp_session *session, const char *status);
enum flow answer_number(struct resp_session *session, uint64_t number);
#define answer_error(session, ...) (reply_error(session, __VA_ARGS__), session_done(session))

/* commands.c */
stage serve_command;
void transaction_drop_first(struct resp_transaction *transaction);
void transaction_discard(struct resp_transaction *transaction);

/* handshake.c */
stage serve_auth, serve_hello, serve_ping, serve_select, serve_client;
/* For a key that the keyring does not take. */
void reply_refusal(struct resp_session *session, kvy_status status);

/* info.c */
stage serve_config, serve_info;

/* reads.c */
stage serve_get, serve_mget, serve_exists;

/* writes.c */
stage serve_set, serve_del;
/* Receives a large value into the store, in the middle of its SET. */
enum flow receive_value(struct resp_session *session, size_t size);

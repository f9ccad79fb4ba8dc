/* A client's workers and connections, and how a call is carried to one of them. */
#pragma once

#include "link/channel.h"

struct client_connection {
	struct link link;
	struct client_endpoint *endpoint;
	char *texts; /* the last scope frame's body; NULL unless the worker holds that scope */
	size_t texts_size;
	bool owner_due;            /* the answer to that frame has yet to be read */
	struct block_scope scope;  /* known once it has been */
	struct gpu_window *window; /* NULL until a call for device memory needs one */
	bool unshared;             /* the worker cannot use a window on the device */
	struct client_connection *next;
};

/* One call of the API. */
struct client_exchange {
	kvy_client *client;
	struct link_timeout timeout;
	uint32_t lease_ms;
	const char *api_key;
	const kvy_identity *id;
	const kvy_prefix *parent;
	unsigned flags;
	bool in_window;
	kvy_block *chain;
	size_t count;
	size_t done;    /* leading blocks that have succeeded */
	bool committed; /* a commit was sent, and its answer has not come */
	struct client_connection *connection;
};

typedef kvy_status exchange_attempt(struct client_exchange *exchange);

/* False for a timeout or a lease past the limit. */
bool timeout_of(const kvy_call *call, struct link_timeout *timeout);

/*
 * Checks the arguments, then runs attempt on one worker after another until one answers. Leaves
 * the connection, if there is one, in the exchange.
 */
kvy_status exchange_begin(struct client_exchange *exchange, const kvy_call *call,
                          exchange_attempt *attempt);
/* The same, and gives the connection back. done may be NULL. */
kvy_status exchange_run(struct client_exchange *exchange, const kvy_call *call,
                        exchange_attempt *attempt, size_t *done);
/* Keeps it for later calls if it is still open. Safe on NULL. */
void connection_give_back(kvy_client *client, struct client_connection *connection);

/* Queues the key and the identity, unless the connection already has them. */
kvy_status exchange_send_scope(struct client_exchange *exchange);
/* Waits until the worker has accepted them. A refusal closes the connection. */
kvy_status exchange_await_owner(struct client_exchange *exchange);
/* Queues a request for the blocks that are not done. */
void exchange_send_request(struct client_exchange *exchange, enum frame_type type);
/* Takes a result, and fills the generation, and perhaps the size, of each block that it reports. */
kvy_status exchange_await_hits(struct client_exchange *exchange, bool sizes);
/* Takes a result that reports no blocks. */
kvy_status connection_await_status(struct client_connection *connection,
                                   const struct link_timeout *timeout);
/* Sends a request whose result reports no blocks, and takes that result. */
kvy_status exchange_ask(struct client_exchange *exchange, enum frame_type type);
/* Ends the connection's reservation or pins. */
kvy_status connection_release(struct client_connection *connection, const kvy_call *call);
/* Leaves the connection with a window of at least size bytes for the current device. */
kvy_status exchange_open_window(struct client_exchange *exchange, int ordinal, size_t size);

/*
 * A connection on its data loop. It is a chain of steps, each of which does a little without
 * blocking and names the next; what a step queues is sent before the next one runs.
 */
#pragma once

#include "link/link.h"
#include "worker/blocks/data_loop.h"
#include "worker/blocks/keyring.h"
#include "worker/blocks/protocol.h"

/* FLOW_MORE runs the next step at once. FLOW_DONE rests until a store or a pull answers. */
typedef enum flow step(struct block_connection *connection);

/* The request being served. */
struct block_op {
	enum frame_type type;
	struct link_request *request; /* NULL between requests */
	size_t count;
	size_t done; /* leading blocks that have succeeded */
	struct hit *hits;
	struct block_name *names; /* NULL unless all have been worked out at once */
	kvy_status status;        /* why there will be no more */
	struct store_owner owner;

	struct store_pin **pins; /* of a pin request, one for each that is done */
	struct store_pin *pin;
	size_t foreseen; /* the first block that is not read ahead; 0 until one is on disk */
	struct block_pull *pull;
	kvy_time pull_by; /* 0 once there may be no pull */
	kvy_status pull_status;
	bool awaits_pull; /* it rests; a get is otherwise sending while its pull goes on */
	struct arrival_watch *watch; /* for the next block of a get */
	size_t pulled_from;          /* the block at which the last pull began */
	/* From a pull that has ended: a get that misses below this block does not fit the store. */
	size_t overflows_below;
	size_t overflow_length;          /* of each run; 0 while the chain fits */
	struct block_overflow *overflow; /* starts at pulled_from */

	/* For stats.c. */
	bool counted, has_pulled;
	size_t done_before_pull, on_disk;
	uint64_t sent_bytes;

	size_t received;           /* blocks of a put, stored or dropped */
	struct store_write *write; /* NULL while bytes are dropped */
	struct payload payload;
	size_t unannounced; /* bytes of this block that no data frame has covered */
	uint64_t generation;

	size_t window_offset; /* of the next block's slot */
	/* The blocks of a put from batch_first on that leave the window together. */
	struct store_gpu_put *batch;
	size_t batch_first, batch_count;
	int ordinal; /* of the window being attached */
	struct gpu_handle handle;
};

struct block_connection {
	struct data_loop *loop;
	struct store *store;
	struct link link;
	struct event *readable, *writable, *awaited;
	struct timer *timer;
	kvy_time cutoff;
	step *step;
	struct payload sending;

	struct store_waiter waiter;
	bool store_owes; /* the waiter has yet to be told, so nothing can be freed */
	kvy_status store_status;

	enum connection_origin origin;
	struct block_access access;
	struct block_scope scope;
	bool may_write;
	struct gpu_window *window;
	struct block_op op;
	struct protocol *protocol;    /* NULL for the direct link */
	struct resp_session *session; /* the protocol's */
	struct block_connection *prev, *next;
};

/* connection.c */
struct block_connection *connection_create(struct data_loop *loop, int fd,
                                           enum connection_origin origin,
                                           struct protocol *protocol);
/* Runs steps until one must wait. It may free the connection. */
void connection_pump(struct block_connection *connection);
void connection_close(struct block_connection *connection);
/* Hands the link to the plane's `divert`, which leaves the connection broken. */
enum flow connection_divert(struct block_connection *connection);
enum flow connection_go(struct block_connection *connection, step *next);
/* Goes on to next once the waiter has been told; the result is then in store_status. */
enum flow connection_await_store(struct block_connection *connection, step *next);

/* requests.c */
step await_hello, await_request;
struct block_name op_name(const struct block_connection *connection, size_t index);
/* The key before a block's, or false at the start of a sequence. */
bool op_parent(const struct block_connection *connection, size_t index, struct digest *parent);
/* Whether the access that the operation began with still stands. */
kvy_status op_check_access(struct block_connection *connection);
/* Queues a result with the operation's status, and its hits if it has any. */
void op_report(struct block_connection *connection);
/* Gives back all that the operation holds, and waits for the next request. */
enum flow op_end(struct block_connection *connection);
enum flow op_report_and_end(struct block_connection *connection);

/* reads.c */
step serve_lookup, serve_acquire, serve_invalidate, serve_suspect;
/*
 * Starts a pull that has its keys and deadline. A step that then rests runs again after the pull,
 * or at pull_by.
 */
void op_start_pull(struct block_connection *connection, struct block_pull *pull);
/* Lets the operation go on without the pull that it waits for. */
void op_abandon_pull(struct block_op *op);

/* lookups.c */
/* Tells the control loop of the operation, if it is a lookup under a grant. */
void op_tell_lookup(struct block_connection *connection);
/* Tells it how the operation has ended, if it is a lookup or a put under a grant. */
void op_tell_grant_use(struct block_connection *connection);

/* writes.c */
step serve_put, await_data;
/* Reserves a later block of a put. False if it is held, or has no room now. */
bool op_reserve_absent(struct block_connection *connection, size_t index,
                       struct store_write **write);

/* window.c */
enum flow window_attach(struct block_connection *connection, const struct attachment *attachment);
void window_detach(struct block_connection *connection);
/* False for a request that names a window and does not fit it. */
bool window_admits(const struct block_connection *connection, const struct frame *frame);
bool op_in_window(const struct block_op *op);
/* Copies a get's pinned blocks into the window, and ends the operation. */
step window_deliver;
/* Takes the next block of a put from the window, and goes on to its commit. */
step window_receive;
/* Whether that block has left the window already, with one before it. */
bool window_has_copied(const struct block_op *op);
/* Aborts the writes of a batch that have not come to their commit. */
void window_end_batch(struct block_connection *connection);

/* A thread that serves connections, each for its whole life. */
#pragma once

#include "link/link.h"
#include "loop/mailbox.h"
#include "worker/blocks/arrivals.h"
#include "worker/blocks/service.h"

#include <pthread.h>
#include <stdbool.h>

struct protocol;

enum connection_origin {
	FROM_SOCKET, /* the worker's Unix socket, or one of its ports */
	FROM_ENGINE, /* through a built-in engine's dialer */
	FROM_RELAY,  /* a peer's pull over NATS: its socket is local, but the peer is not */
};

/* What all data loops share. */
struct data_plane {
	struct store *store;
	struct keyring *keyring;
	struct puller *puller;
	struct block_arrivals arrivals;
	struct pool *checker;
	struct pool *gpu_threads; /* NULL without a VRAM tier */
	struct tls *tls;          /* of the data port; NULL for plaintext */
	size_t connections_a_loop, rings_a_loop;
	/*
	 * Takes over a link that has greeted with FRAME_STAGING. Both belong to the control loop.
	 */
	void (*divert)(void *context, struct link *link);
	void *divert_context;
	struct mailbox *control;
	struct block_hooks hooks;
};

struct data_loop {
	struct data_plane *plane;
	struct loop *loop;
	struct mailbox *mailbox;
	pthread_t thread;
	struct block_connection *connections;
	size_t connection_count, ring_count;
	struct block_stats_table stats;
	bool stopping;
};

/* These are for the control loop. */
void data_loop_start(struct data_loop *loop, struct data_plane *plane);
/* Closes its connections and waits for its thread. Its mailbox still takes messages. */
void data_loop_stop(struct data_loop *loop);
void data_loop_finish(struct data_loop *loop);
void data_loop_adopt(struct data_loop *loop, int fd, enum connection_origin origin,
                     struct protocol *protocol);
/* Has it close the connections that hold something under an access that has ended. */
void data_loop_recheck_access(struct data_loop *loop);
/* Closes connections that hold RAM, for as long as store_is_overdrawn() says so of their tenant. */
void data_loop_end_overdrafts(struct data_loop *loop);

/* For a connection, as it is freed. */
void data_loop_forget(struct data_loop *loop, struct block_connection *connection);

/* What the files of this directory share. */
#pragma once

#include "bus/bus.h"

#include <nats/nats.h>
#include <pthread.h>
#include <stdatomic.h>

struct bus {
	struct loop *loop;
	struct bus_handlers handlers;
	enum member_kind kind;
	char name[MEMBER_NAME_SIZE];
	natsConnection *connection;
	/* nats.c's own status is behind a lock, which it holds for seconds while it reconnects. */
	atomic_bool connected;
	atomic_bool joined, given_up;
	const struct bus_login *login;
	natsSubscription *subscriptions[TOPIC_COUNT];
	struct mailbox *inbox;
	atomic_size_t inbox_bytes;
	pthread_mutex_t stopping; /* held to post to the inbox, and to set `stopped` */
	bool stopped;
	struct streams *streams;
};

#define LOGIN_REFUSED                                                                              \
	"it refuses these credentials: the node was removed or added again, or the join file is "  \
	"another cluster's; `kvyard node add` writes a new one"

/* login must outlive the options and their connection. */
natsOptions *login_options(const struct bus_login *login, struct error *error);
/* NATS_CONNECTION_AUTH_FAILED means that either side refused the other. */
natsStatus login_connect(natsConnection **connection, natsOptions *options, struct error *error);
void tls_guard_install(void);

/* To a member of the other kind. */
void bus_send_frame(struct bus *bus, const char *peer, const void *data, size_t size);

struct streams *streams_create(struct bus *bus);
void streams_set_boot(struct streams *streams, uint64_t boot);
void streams_destroy(struct streams *streams);
void streams_receive(struct streams *streams, const char *peer, const uint8_t *data, size_t size);
size_t streams_count_calls(const struct streams *streams, unsigned method);
/* peer is NULL for all. */
void streams_fail(struct streams *streams, const char *peer, const char *why);

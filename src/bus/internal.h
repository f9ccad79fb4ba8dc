/* What the files that call nats.c share. */
#pragma once

#include "bus/transport.h"

#include <jansson.h>
#include <nats/nats.h>
#include <pthread.h>
#include <stdatomic.h>

#define BUCKET "kvyard"
#define BUCKET_STREAM "KV_" BUCKET
#define BUCKET_SUBJECT_PREFIX "$KV." BUCKET "."

struct bus_connection {
	struct bus *bus;
	natsConnection *nats;
	/* nats.c's own status is behind a lock, which it holds for seconds while it reconnects. */
	_Atomic kvy_time lost_at; /* 0 while connected */
	_Atomic kvy_time reconnected_at;
	atomic_bool wanted; /* so the bus gives up if NATS closes it */
};

struct bus {
	struct loop *loop;
	struct bus_handlers handlers;
	enum member_kind kind;
	char name[MEMBER_NAME_SIZE];
	/* A server that is stuck in a JetStream call reads nothing more from that connection. */
	struct bus_connection core, jetstream;
	struct bus_connection *_Atomic refused; /* the one for which the bus has given up */
	const struct bus_login *login;
	natsSubscription *subscriptions[TOPIC_COUNT];
	struct mailbox *inbox;
	atomic_size_t inbox_bytes;
	pthread_mutex_t stopping; /* held to post to the inbox, and to set `stopped` */
	bool stopped;
	struct streams *streams;
	struct batches *batches;
};

#define LOGIN_REFUSED                                                                              \
	"it refuses these credentials: the node was removed or added again, or the join file is "  \
	"another cluster's; `kvyard node add` writes a new one"

/* login must outlive the options and their connection. */
natsOptions *login_options(const struct bus_login *login, struct error *error);
/* NATS_CONNECTION_AUTH_FAILED means that either side refused the other. */
natsStatus login_connect(natsConnection **connection, natsOptions *options, struct error *error);
/* Both of the above, for a short connection that is not made again if it breaks. */
natsStatus login_once(natsConnection **connection, const struct bus_login *login,
                      struct error *error);
void tls_guard_install(void);

/* The data of one server's monitoring endpoint, such as "VARZ". NULL with no secret or answer. */
json_t *accounts_ask_server(const struct bus_login *login, const char *endpoint);
/* Whether that server says that it is unwell. If so, fault has its words. */
bool accounts_find_fault(const struct bus_login *login, struct error *fault);

/* While the servers have no leader, any of them answers with what it has. */
bool bucket_lacks_leader(const jsStreamInfo *stream);

/* Waits for a server that is starting. The connection lasts until bus_destroy(). */
bool bus_dial(struct bus *bus, struct bus_connection *connection, struct error *error);
/* From any thread. Ends the requests that are under way. */
void bus_hang_up(struct bus_connection *connection);

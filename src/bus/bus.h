/* A member's connection to NATS. Handlers run on the loop, in the order in which NATS delivers. */
#pragma once

#include "base/error.h"
#include "bus/subjects.h"
#include "loop/loop.h"

struct bus_login {
	const char *url;  /* nats:// or tls://; several are separated by commas */
	const char *seed; /* of a user's NKey */
	/* Each may be NULL. */
	const char *jwt;
	const char *authority;   /* PEM; otherwise the host's trusted CAs */
	const char *server_name; /* in the servers' certificates; otherwise the URL's host */
	const char *secret;      /* a frontend's, of accounts.h, which opens the system account */
};

struct stream;

struct bus_handlers {
	/* A broadcast, or a bounce. */
	void (*heard)(void *context, enum topic topic, const char *sender, const void *data,
	              size_t size);
	/* A call, with its first message. It must be given to stream_accept() or stream_end(). */
	void (*called)(void *context, struct stream *stream, unsigned method, const void *data,
	               size_t size);
	void *context;
};

/*
 * Waits for a server that is starting, and afterwards reconnects for ever. Only when NATS refuses
 * the login does it give up, and stop the loop. login must outlive the bus.
 */
struct bus *bus_connect(struct loop *loop, const struct bus_login *login, enum member_kind kind,
                        const char *name, const struct bus_handlers *handlers, struct error *error);
/*
 * Ends the streams that are left, with their callbacks, and hears nothing more. Call it again
 * before destroying the owner of a stream that may have been opened since. Safe on NULL.
 */
void bus_stop(struct bus *bus);
void bus_destroy(struct bus *bus); /* safe on NULL */

/* A worker's: it ignores calls that are addressed to another boot. */
void bus_set_boot(struct bus *bus, uint64_t boot);
bool bus_is_connected(struct bus *bus);
/* 0 while it is connected. */
kvy_duration bus_disconnected_for(struct bus *bus);
/* False, with the reason, once it has given up. */
bool bus_check(struct bus *bus, struct error *error);
/* How many calls of this method that others made are still open, or still being flushed. */
size_t bus_count_calls(struct bus *bus, unsigned method);
void bus_broadcast(struct bus *bus, enum topic topic, const void *message);
/* Fails every stream with this peer. */
void bus_drop_peer(struct bus *bus, const char *peer, const char *why);

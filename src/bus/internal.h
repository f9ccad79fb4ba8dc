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
	natsSubscription *subscriptions[TOPIC_COUNT];
	struct mailbox *inbox;
	atomic_size_t inbox_bytes;
	pthread_mutex_t stopping; /* held to post to the inbox, and to set `stopped` */
	bool stopped;
	struct streams *streams;
};

/* To a member of the other kind. */
void bus_send_frame(struct bus *bus, const char *peer, const void *data, size_t size);

struct streams *streams_create(struct bus *bus);
void streams_destroy(struct streams *streams);
void streams_receive(struct streams *streams, const char *peer, const uint8_t *data, size_t size);
/* peer is NULL for all. */
void streams_fail(struct streams *streams, const char *peer, const char *why);

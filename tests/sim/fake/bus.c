#include "fake/bus.h"
#include "base/memory.h"
#include "base/message.h"
#include "base/words.h"
#include "bus/transport.h"
#include "catalogue.h"
#include "chance.h"
#include "fake/loop.h"
#include "trace.h"
#include "wire.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

struct bus {
	struct loop *loop;
	struct sim_host *host;
	struct bus_handlers handlers;
	enum member_kind kind;
	char name[MEMBER_NAME_SIZE];
	const char *user;
	bool stopped, refused;
	kvy_time last_connected;
	struct streams *streams;
	struct nats_message *inbox;
	kvy_time last_arrival[HOSTS]; /* by sender */
};

struct nats_message {
	struct sim_event arrival;
	struct bus *receiver;
	const struct sim_host *from;
	kvy_time sent;
	enum topic topic;
	char sender[MEMBER_NAME_SIZE];
	struct nats_message *prev, *next;
	size_t size;
	uint8_t data[];
};

static struct bus *buses[HOSTS];
static struct words revoked;

struct bus *nats_bus_of(const struct sim_host *host)
{
	return buses[host->number];
}

struct sim_host *nats_host_of(const struct bus *bus)
{
	return bus->host;
}

const char *nats_name_of(const struct bus *bus)
{
	return bus->name;
}

void nats_revoke(const char *user)
{
	if (words_contain(revoked.items, revoked.count, user))
		return;
	words_add(&revoked, xstrdup(user));
	for (size_t i = 0; i < HOSTS; i++) {
		if (!buses[i] || strcmp(buses[i]->user, user) != 0)
			continue;
		buses[i]->refused = true;
		loop_stop(buses[i]->loop);
	}
}

static void deliver(void *context)
{
	struct nats_message *message = context;
	struct bus *bus = message->receiver;
	bool is_frame = message->topic == TOPIC_TO_WORKER || message->topic == TOPIC_TO_FRONTEND;

	DL_DELETE(bus->inbox, message);
	if (!bus->stopped && is_frame) {
		wire_note_arrival(message->data, message->size);
		streams_receive(bus->streams, message->sender, message->data, message->size);
	} else if (!bus->stopped) {
		if (message->topic == TOPIC_HEARTBEAT)
			wire_note_heartbeat(message->from, message->sent);
		bus->handlers.heard(bus->handlers.context, message->topic, message->sender,
		                    message->data, message->size);
	}
	free(message);
}

static bool is_lost(const struct sim_host *from, const struct sim_host *to)
{
	return from->link != LINK_UP || to->link != LINK_UP || from->split != to->split ||
	       chance_percent(from->loss_percent) || chance_percent(to->loss_percent);
}

static void carry(const struct sim_host *from, const char *sender, struct bus *to, enum topic topic,
                  const void *data, size_t size)
{
	if (to->refused || is_lost(from, to->host)) {
		if (trace_level == TRACE_WIRE)
			trace(from, "  lost on the way to %s", to->host->name);
		return;
	}
	struct nats_message *message = xmalloc(sizeof(*message) + size);
	kvy_time *arrival = &to->last_arrival[from->number];
	kvy_duration most = MILLISECOND + from->delay + to->host->delay;

	message->arrival =
		(struct sim_event){.host = to->host, .task = deliver, .context = message};
	message->receiver = to;
	message->from = from;
	message->sent = sim_now();
	message->topic = topic;
	message->size = size;
	memcpy(message->sender, sender, strlen(sender) + 1);
	memcpy(message->data, data, size);
	DL_APPEND(to->inbox, message);
	kvy_time drawn = sim_now() + chance_between(100 * MICROSECOND, most);

	*arrival = MAX(*arrival, drawn);
	sim_schedule(&message->arrival, *arrival - sim_now());
}

void bus_broadcast(struct bus *bus, enum topic topic, const void *message)
{
	size_t size;

	assert(topic_is_sent_by(topic, bus->kind));
	if (!bus_is_connected(bus))
		return;
	uint8_t *data = message_pack(message, &size);

	wire_note_broadcast(bus->host, topic, message);
	for (size_t i = 0; i < HOSTS; i++)
		if (buses[i] && topic_is_heard_by(topic, buses[i]->kind))
			carry(bus->host, bus->name, buses[i], topic, data, size);
	free(data);
}

void bus_send_frame(struct bus *bus, const char *peer, const void *data, size_t size,
                    UNUSED bool may_wait)
{
	bool to_worker = bus->kind == MEMBER_FRONTEND;
	bool subscribed = false;

	if (!bus->host->crashed)
		wire_note_frame(bus, peer, data, size);
	if (!bus_is_connected(bus))
		return;
	for (size_t i = to_worker ? 0 : WORKERS; i < (to_worker ? WORKERS : HOSTS); i++) {
		if (!buses[i] || strcmp(buses[i]->name, peer) != 0)
			continue;
		subscribed |= bus_is_connected(buses[i]);
		carry(bus->host, bus->name, buses[i],
		      to_worker ? TOPIC_TO_WORKER : TOPIC_TO_FRONTEND, data, size);
	}
	/* Of a host that lost power, NATS still has the subscription. */
	if (to_worker && !subscribed && hosts[node_number(peer)].link != LINK_SILENT)
		carry(bus->host, peer, bus, TOPIC_BOUNCE, "", 0);
}

struct bus *bus_connect(struct loop *loop, const struct bus_login *login, enum member_kind kind,
                        const char *name, const struct bus_handlers *handlers, struct error *error)
{
	if (loop->host->link != LINK_UP ||
	    words_contain(revoked.items, revoked.count, login->seed)) {
		error_format(error, "cannot join NATS");
		return NULL;
	}
	struct bus *bus = buses[loop->host->number] = xmalloc(sizeof(*bus));

	*bus = (struct bus){.loop = loop,
	                    .host = loop->host,
	                    .handlers = *handlers,
	                    .kind = kind,
	                    .user = login->seed,
	                    .last_connected = sim_now()};
	snprintf(bus->name, sizeof(bus->name), "%s", name);
	bus->streams = streams_create(bus, &bus->handlers);
	return bus;
}

void bus_stop(struct bus *bus)
{
	if (!bus)
		return;
	bus->stopped = true;
	streams_fail(bus->streams, NULL, "it is shutting down");
}

void bus_destroy(struct bus *bus)
{
	struct nats_message *message, *next;

	if (!bus)
		return;
	bus_stop(bus);
	buses[bus->host->number] = NULL;
	DL_FOREACH_SAFE (bus->inbox, message, next) {
		sim_cancel(&message->arrival);
		free(message);
	}
	streams_destroy(bus->streams);
	free(bus);
}

struct loop *bus_loop(struct bus *bus)
{
	return bus->loop;
}

struct streams *bus_streams(struct bus *bus)
{
	return bus->streams;
}

void bus_set_boot(struct bus *bus, uint64_t boot)
{
	streams_set_boot(bus->streams, boot);
}

bool bus_is_connected(struct bus *bus)
{
	bool connected = bus->host->link != LINK_CLOSED && !bus->host->crashed && !bus->refused;

	if (connected)
		bus->last_connected = sim_now();
	return connected;
}

kvy_duration bus_disconnected_for(struct bus *bus)
{
	return bus_is_connected(bus) ? 0 : MAX(sim_now() - bus->last_connected, 1);
}

bool bus_check(struct bus *bus, struct error *error)
{
	return !bus->refused || fail(error, "NATS refuses these credentials");
}

size_t bus_count_calls(struct bus *bus, unsigned method)
{
	return streams_count_calls(bus->streams, method);
}

void bus_drop_peer(struct bus *bus, const char *peer, const char *why)
{
	streams_fail(bus->streams, peer, why);
}

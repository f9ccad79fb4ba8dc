#include "base/log.h"
#include "base/message.h"
#include "bus/internal.h"
#include "loop/mailbox.h"

#include <string.h>

#define START_PATIENCE (30 * SECOND)
#define START_RETRY_MS 20
/* Past this, messages are dropped, as NATS itself drops them; streams notice the gap. */
#define MAX_INBOX_BYTES (256 * MIB)
#define DELIVERY_OVERHEAD 256

struct delivery {
	struct bus *bus;
	natsMsg *message;
};

static size_t cost_of(const natsMsg *message)
{
	return (size_t)natsMsg_GetDataLength(message) + DELIVERY_OVERHEAD;
}

static void dispatch(struct bus *bus, natsMsg *message)
{
	const void *data = natsMsg_GetData(message);
	size_t size = (size_t)natsMsg_GetDataLength(message);
	const char *sender;
	enum topic topic;

	if (!subject_parse(natsMsg_GetSubject(message), &topic, &sender))
		return;
	if (topic == TOPIC_TO_WORKER || topic == TOPIC_TO_FRONTEND)
		streams_receive(bus->streams, sender, data, size);
	else if (topic != TOPIC_BOUNCE || natsMsg_IsNoResponders(message))
		bus->handlers.heard(bus->handlers.context, topic, sender, data, size);
}

static void deliver(void *context)
{
	struct delivery *delivery = context;

	if (!delivery->bus->stopped)
		dispatch(delivery->bus, delivery->message);
	delivery->bus->inbox_bytes -= cost_of(delivery->message);
	natsMsg_Destroy(delivery->message);
	free(delivery);
}

static void on_message(UNUSED natsConnection *connection, UNUSED natsSubscription *subscription,
                       natsMsg *message, void *context)
{
	struct bus *bus = context;

	pthread_mutex_lock(&bus->stopping);
	if (bus->stopped || bus->inbox_bytes > MAX_INBOX_BYTES) {
		natsMsg_Destroy(message);
	} else {
		struct delivery *delivery = xmalloc(sizeof(*delivery));

		*delivery = (struct delivery){bus, message};
		bus->inbox_bytes += cost_of(message);
		mailbox_post(bus->inbox, deliver, delivery);
	}
	pthread_mutex_unlock(&bus->stopping);
}

static void on_error(natsConnection *connection, UNUSED natsSubscription *subscription,
                     natsStatus status, UNUSED void *context)
{
	const char *detail = NULL;

	natsConnection_GetLastError(connection, &detail);
	log_warn("NATS: %s", detail && *detail ? detail : natsStatus_GetText(status));
}

static void on_disconnected(UNUSED natsConnection *connection, void *context)
{
	struct bus *bus = context;

	if (atomic_exchange(&bus->connected, false))
		log_warn("lost the connection to NATS; reconnecting");
}

static void on_reconnected(UNUSED natsConnection *connection, void *context)
{
	struct bus *bus = context;

	bus->connected = true;
	log_info("reconnected to NATS");
}

static void on_closed(UNUSED natsConnection *connection, void *context)
{
	struct bus *bus = context;

	bus->connected = false;
	pthread_mutex_lock(&bus->stopping);
	if (!bus->stopped && bus->joined) {
		bus->given_up = true;
		loop_stop(bus->loop);
	}
	pthread_mutex_unlock(&bus->stopping);
}

static bool dial(struct bus *bus, const struct bus_login *login, struct error *error)
{
	kvy_time deadline = clock_now() + START_PATIENCE;
	natsOptions *options = login_options(login, error);
	natsStatus status;

	if (!options)
		return false;
	natsOptions_SetName(options, bus->name);
	natsOptions_SetSendAsap(options, true);
	/* One delivery thread keeps a sender's messages in order across subjects. */
	natsOptions_UseGlobalMessageDelivery(options, true);
	natsOptions_SetMaxReconnect(options, -1);
	natsOptions_SetReconnectWait(options, 250);
	natsOptions_SetReconnectJitter(options, 100, 250);
	natsOptions_SetErrorHandler(options, on_error, NULL);
	natsOptions_SetDisconnectedCB(options, on_disconnected, bus);
	natsOptions_SetReconnectedCB(options, on_reconnected, bus);
	natsOptions_SetClosedCB(options, on_closed, bus);
	bus->connected = true;
	while ((status = login_connect(&bus->connection, options, error)) != NATS_OK &&
	       status != NATS_CONNECTION_AUTH_FAILED && clock_now() < deadline)
		nats_Sleep(START_RETRY_MS);
	natsOptions_Destroy(options);
	return status == NATS_OK;
}

/* These last as long as the connection: nats.c 3.4 can crash when a busy one is destroyed. */
static bool subscribe(struct bus *bus, struct error *error)
{
	natsStatus status = NATS_OK;

	for (enum topic topic = 0; topic < TOPIC_COUNT && status == NATS_OK; topic++)
		if (topic_is_heard_by(topic, bus->kind))
			status = natsConnection_Subscribe(
				&bus->subscriptions[topic], bus->connection,
				subject_for(topic, bus->name, "*").text, on_message, bus);
	if (status == NATS_OK)
		status = natsConnection_FlushTimeout(bus->connection, 10000);
	return status == NATS_OK || fail(error, "%s", natsStatus_GetText(status));
}

struct bus *bus_connect(struct loop *loop, const struct bus_login *login, enum member_kind kind,
                        const char *name, const struct bus_handlers *handlers, struct error *error)
{
	struct bus *bus = xcalloc(1, sizeof(*bus));

	bus->loop = loop;
	bus->handlers = *handlers;
	bus->kind = kind;
	snprintf(bus->name, sizeof(bus->name), "%s", name);
	pthread_mutex_init(&bus->stopping, NULL);
	bus->inbox = mailbox_create(loop);
	bus->streams = streams_create(bus);
	bus->login = login;
	bus->joined = dial(bus, login, error) && subscribe(bus, error);
	if (bus->joined)
		return bus;
	error_prefix(error, "cannot join NATS at %s", login->url);
	bus_destroy(bus);
	return NULL;
}

void bus_stop(struct bus *bus)
{
	if (!bus)
		return;
	pthread_mutex_lock(&bus->stopping);
	bus->stopped = true;
	pthread_mutex_unlock(&bus->stopping);
	streams_fail(bus->streams, NULL, "it is shutting down");
}

void bus_destroy(struct bus *bus)
{
	if (!bus)
		return;
	bus_stop(bus);
	bus->connected = false;
	mailbox_destroy(bus->inbox);
	natsConnection_Close(bus->connection);
	for (enum topic topic = 0; topic < TOPIC_COUNT; topic++)
		natsSubscription_Destroy(bus->subscriptions[topic]);
	natsConnection_Destroy(bus->connection);
	/* After this, no thread of nats.c is in a callback. */
	nats_CloseAndWait(5000);
	pthread_mutex_destroy(&bus->stopping);
	streams_destroy(bus->streams);
	free(bus);
}

void bus_set_boot(struct bus *bus, uint64_t boot)
{
	streams_set_boot(bus->streams, boot);
}

bool bus_is_connected(struct bus *bus)
{
	return bus->connected;
}

bool bus_check(struct bus *bus, struct error *error)
{
	const char *detail = "";

	if (!bus->given_up)
		return true;
	natsStatus status = natsConnection_GetLastError(bus->connection, &detail);
	return fail(error, "NATS at %s has closed the connection for good: %s", bus->login->url,
	            status == NATS_CONNECTION_AUTH_FAILED || strcasestr(detail, "revoked")
	                    ? LOGIN_REFUSED
	                    : detail);
}

size_t bus_count_calls(struct bus *bus, unsigned method)
{
	return streams_count_calls(bus->streams, method);
}

void bus_broadcast(struct bus *bus, enum topic topic, const void *message)
{
	size_t size;

	/* nats.c would keep it, and deliver old news after a reconnection. */
	if (!bus_is_connected(bus))
		return;
	uint8_t *data = message_pack(message, &size);
	natsConnection_Publish(bus->connection, subject_for(topic, NULL, bus->name).text, data,
	                       (int)size);
	free(data);
}

void bus_send_frame(struct bus *bus, const char *peer, const void *data, size_t size)
{
	if (!bus_is_connected(bus))
		return;
	if (bus->kind == MEMBER_WORKER)
		natsConnection_Publish(bus->connection,
		                       subject_for(TOPIC_TO_FRONTEND, peer, bus->name).text, data,
		                       (int)size);
	else
		natsConnection_PublishRequest(
			bus->connection, subject_for(TOPIC_TO_WORKER, peer, bus->name).text,
			subject_for(TOPIC_BOUNCE, bus->name, peer).text, data, (int)size);
}

void bus_drop_peer(struct bus *bus, const char *peer, const char *why)
{
	streams_fail(bus->streams, peer, why);
}

#include "base/log.h"
#include "base/message.h"
#include "bus/batch.h"
#include "bus/internal.h"
#include "loop/mailbox.h"

#include <string.h>

#define START_TIMEOUT (30 * SECOND)
#define START_RETRY_MS 20
/* Past this, messages are dropped, as NATS itself drops them; streams notice the gap. */
#define MAX_INBOX_BYTES (256 * MIB)
#define DELIVERY_OVERHEAD 256

struct bus_delivery {
	struct bus *bus;
	natsMsg *message;
};

static size_t cost_of(const natsMsg *message)
{
	return (size_t)natsMsg_GetDataLength(message) + DELIVERY_OVERHEAD;
}

static void receive_frame(void *context, const char *peer, const void *data, size_t size)
{
	struct bus *bus = context;

	if (!bus->stopped)
		streams_receive(bus->streams, peer, data, size);
}

static void publish_frames(void *context, const char *peer, const void *data, size_t size)
{
	struct bus *bus = context;

	if (!bus_is_connected(bus))
		return;
	if (bus->kind == MEMBER_WORKER)
		natsConnection_Publish(bus->core.nats,
		                       subject_for(TOPIC_TO_FRONTEND, peer, bus->name).text, data,
		                       (int)size);
	else
		natsConnection_PublishRequest(
			bus->core.nats, subject_for(TOPIC_TO_WORKER, peer, bus->name).text,
			subject_for(TOPIC_BOUNCE, bus->name, peer).text, data, (int)size);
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
		batch_split(sender, data, size, receive_frame, bus);
	else if (topic != TOPIC_BOUNCE || natsMsg_IsNoResponders(message))
		bus->handlers.heard(bus->handlers.context, topic, sender, data, size);
}

static void deliver(void *context)
{
	struct bus_delivery *delivery = context;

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
		struct bus_delivery *delivery = xmalloc(sizeof(*delivery));

		*delivery = (struct bus_delivery){bus, message};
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

static void note_loss(struct bus_connection *connection)
{
	kvy_time connected = 0;

	atomic_compare_exchange_strong(&connection->lost_at, &connected, clock_now());
}

static void on_disconnected(UNUSED natsConnection *nats, void *context)
{
	struct bus_connection *connection = context;

	if (connection == &connection->bus->core && !connection->lost_at)
		log_warn("lost the connection to NATS; reconnecting");
	note_loss(connection);
}

static void on_reconnected(UNUSED natsConnection *nats, void *context)
{
	struct bus_connection *connection = context;

	connection->reconnected_at = clock_now();
	connection->lost_at = 0;
	if (connection == &connection->bus->core)
		log_info("reconnected to NATS");
}

static void on_closed(UNUSED natsConnection *nats, void *context)
{
	struct bus_connection *connection = context;
	struct bus *bus = connection->bus;

	note_loss(connection);
	pthread_mutex_lock(&bus->stopping);
	if (!bus->stopped && connection->wanted) {
		bus->refused = connection;
		loop_stop(bus->loop);
	}
	pthread_mutex_unlock(&bus->stopping);
}

bool bus_dial(struct bus *bus, struct bus_connection *connection, struct error *error)
{
	kvy_time deadline = clock_now() + START_TIMEOUT;
	natsOptions *options = login_options(bus->login, error);
	natsStatus status;

	if (!options)
		return false;
	connection->bus = bus;
	natsOptions_SetName(options, bus->name);
	natsOptions_SetSendAsap(options, true);
	/* One delivery thread keeps a sender's messages in order across subjects. */
	natsOptions_UseGlobalMessageDelivery(options, true);
	natsOptions_SetMaxReconnect(options, -1);
	natsOptions_SetReconnectWait(options, 250);
	natsOptions_SetReconnectJitter(options, 100, 250);
	natsOptions_SetErrorHandler(options, on_error, NULL);
	natsOptions_SetDisconnectedCB(options, on_disconnected, connection);
	natsOptions_SetReconnectedCB(options, on_reconnected, connection);
	natsOptions_SetClosedCB(options, on_closed, connection);
	while ((status = login_connect(&connection->nats, options, error)) != NATS_OK &&
	       status != NATS_CONNECTION_AUTH_FAILED && clock_now() < deadline)
		nats_Sleep(START_RETRY_MS);
	natsOptions_Destroy(options);
	connection->wanted = status == NATS_OK;
	return status == NATS_OK;
}

void bus_hang_up(struct bus_connection *connection)
{
	connection->wanted = false;
	note_loss(connection);
	natsConnection_Close(connection->nats);
}

/* These last as long as the connection: nats.c 3.4 can crash when a busy one is destroyed. */
static bool subscribe(struct bus *bus, struct error *error)
{
	natsStatus status = NATS_OK;

	for (enum topic topic = 0; topic < TOPIC_COUNT && status == NATS_OK; topic++)
		if (topic_is_heard_by(topic, bus->kind))
			status = natsConnection_Subscribe(
				&bus->subscriptions[topic], bus->core.nats,
				subject_for(topic, bus->name, "*").text, on_message, bus);
	if (status == NATS_OK)
		status = natsConnection_FlushTimeout(bus->core.nats, 10000);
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
	bus->streams = streams_create(bus, &bus->handlers);
	bus->batches = batches_create(loop, publish_frames, bus);
	bus->login = login;
	if (bus_dial(bus, &bus->core, error) && subscribe(bus, error))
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
	mailbox_destroy(bus->inbox);
	batches_flush(bus->batches);
	bus_hang_up(&bus->jetstream);
	bus_hang_up(&bus->core);
	for (enum topic topic = 0; topic < TOPIC_COUNT; topic++)
		natsSubscription_Destroy(bus->subscriptions[topic]);
	natsConnection_Destroy(bus->jetstream.nats);
	natsConnection_Destroy(bus->core.nats);
	/* After this, no thread of nats.c is in a callback. */
	nats_CloseAndWait(5000);
	pthread_mutex_destroy(&bus->stopping);
	streams_destroy(bus->streams);
	batches_destroy(bus->batches);
	free(bus);
}

void bus_set_boot(struct bus *bus, uint64_t boot)
{
	streams_set_boot(bus->streams, boot);
}

bool bus_is_connected(struct bus *bus)
{
	return !bus->core.lost_at;
}

kvy_duration bus_disconnected_for(struct bus *bus)
{
	kvy_time lost_at = bus->core.lost_at;

	return lost_at ? clock_now() - lost_at : 0;
}

struct loop *bus_loop(struct bus *bus)
{
	return bus->loop;
}

struct streams *bus_streams(struct bus *bus)
{
	return bus->streams;
}

bool bus_check(struct bus *bus, struct error *error)
{
	const char *detail = "";

	if (!bus->refused)
		return true;
	natsStatus status = natsConnection_GetLastError(bus->refused->nats, &detail);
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
	/* A heartbeat that says that a worker is leaving must not pass its last replies. */
	batches_flush(bus->batches);
	uint8_t *data = message_pack(message, &size);
	natsConnection_Publish(bus->core.nats, subject_for(topic, NULL, bus->name).text, data,
	                       (int)size);
	free(data);
}

void bus_send_frame(struct bus *bus, const char *peer, const void *data, size_t size, bool may_wait)
{
	batches_add(bus->batches, peer, data, size, may_wait);
}

void bus_drop_peer(struct bus *bus, const char *peer, const char *why)
{
	streams_fail(bus->streams, peer, why);
}

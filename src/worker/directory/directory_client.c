#include "worker/directory/directory_client.h"
#include "base/message.h"
#include "worker/directory/tunnel.h"

#include <string.h>
#include <unistd.h>

#define FRONTEND_SILENCE (3 * SECOND)
#define LOCATE_TIMEOUT (1500 * MILLISECOND)

struct directory_client {
	struct loop *loop;
	struct bus *bus;
	char frontend[MEMBER_NAME_SIZE]; /* the one to ask, until it falls silent */
	kvy_time frontend_heard;
};

struct locate_call {
	struct locate *locate;
	struct stream *stream;
	struct timer *timeout;
	Kvy__Holders *holders;
};

static bool has_frontend(const struct directory_client *client)
{
	return *client->frontend && clock_now() - client->frontend_heard <= FRONTEND_SILENCE;
}

void directory_client_hear(struct directory_client *client, const char *frontend)
{
	if (has_frontend(client) && strcmp(client->frontend, frontend) != 0)
		return;
	snprintf(client->frontend, sizeof(client->frontend), "%s", frontend);
	client->frontend_heard = clock_now();
}

static void on_holders(void *context, void *data, size_t size)
{
	struct locate_call *call = context;

	if (!call->holders)
		call->holders = message_unpack(&kvy__holders__descriptor, data, size);
	free(data);
}

static void on_answered(void *context, UNUSED enum stream_result result, UNUSED const char *error)
{
	struct locate_call *call = context;

	block_service_located(call->locate, call->holders);
	timer_free(call->timeout);
	message_free(call->holders);
	free(call);
}

static void on_timeout(void *context)
{
	struct locate_call *call = context;

	stream_end(call->stream, "too late");
	on_answered(call, STREAM_LOST, NULL);
}

static bool can_call(const struct directory_client *client)
{
	return client && has_frontend(client) && bus_is_connected(client->bus);
}

void directory_client_locate(struct directory_client *client, struct locate *locate,
                             const Kvy__Locate *chain)
{
	static const struct stream_handlers handlers = {.message = on_holders,
	                                                .ended = on_answered};

	if (!can_call(client)) {
		block_service_located(locate, NULL);
		return;
	}
	struct locate_call *call = xmalloc(sizeof(*call));
	*call = (struct locate_call){
		.locate = locate,
		.stream = stream_open(client->bus, client->frontend, KVY__METHOD__METHOD_LOCATE,
	                              &handlers, call),
		.timeout = timer_new(client->loop, on_timeout, call),
	};
	timer_once(call->timeout, LOCATE_TIMEOUT);
	stream_send_message(call->stream, chain);
}

void directory_client_relay(struct directory_client *client, const Kvy__Relay *request, int fd)
{
	if (!can_call(client)) {
		close(fd);
		return;
	}
	struct stream *stream =
		stream_open(client->bus, client->frontend, KVY__METHOD__METHOD_RELAY, NULL, NULL);
	stream_send_message(stream, request);
	tunnel_start(client->loop, stream, fd);
}

struct directory_client *directory_client_create(struct loop *loop, struct bus *bus)
{
	struct directory_client *client = xmalloc(sizeof(*client));

	*client = (struct directory_client){.loop = loop, .bus = bus};
	return client;
}

void directory_client_destroy(struct directory_client *client)
{
	free(client);
}

#include "worker/directory/directory_client.h"
#include "base/message.h"
#include "worker/directory/frontend_set.h"
#include "worker/directory/tunnel.h"

#include <unistd.h>

#define LOCATE_TIMEOUT (1500 * MILLISECOND)

struct directory_client {
	struct loop *loop;
	struct bus *bus;
	struct frontend_set frontends;
};

struct locate_call {
	struct directory_client *client;
	char frontend[MEMBER_NAME_SIZE];
	struct locate *locate;
	struct stream *stream;
	struct timer *timeout;
	Kvy__Holders *holders;
};

void directory_client_hear(struct directory_client *client, const char *frontend)
{
	frontend_set_hear(&client->frontends, frontend, clock_now());
}

void directory_client_forget(struct directory_client *client, const char *frontend)
{
	frontend_set_forget(&client->frontends, frontend);
}

void directory_client_forget_all(struct directory_client *client)
{
	client->frontends = (struct frontend_set){0};
}

bool directory_client_hears(struct directory_client *client, const char *frontend)
{
	return bus_is_connected(client->bus) &&
	       frontend_set_hears(&client->frontends, frontend, clock_now());
}

static void on_holders(void *context, void *data, size_t size)
{
	struct locate_call *call = context;

	if (!call->holders)
		call->holders = message_unpack(&kvy__holders__descriptor, data, size);
	free(data);
}

static void on_answered(void *context, enum stream_result result, UNUSED const char *error)
{
	struct locate_call *call = context;

	if (result == STREAM_LOST)
		frontend_set_suspect(&call->client->frontends, call->frontend);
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

const char *directory_client_pick_frontend(struct directory_client *client)
{
	return client && bus_is_connected(client->bus)
	               ? frontend_set_pick(&client->frontends, clock_now())
	               : NULL;
}

void directory_client_locate(struct directory_client *client, struct locate *locate,
                             const Kvy__Locate *chain)
{
	static const struct stream_handlers handlers = {.message = on_holders,
	                                                .ended = on_answered};
	const char *frontend = directory_client_pick_frontend(client);

	if (!frontend) {
		block_service_located(locate, NULL);
		return;
	}
	struct locate_call *call = xmalloc(sizeof(*call));
	*call = (struct locate_call){
		.client = client,
		.locate = locate,
		.stream = stream_open(client->bus, frontend, KVY__METHOD__METHOD_LOCATE, &handlers,
	                              call),
		.timeout = timer_new(client->loop, on_timeout, call),
	};
	snprintf(call->frontend, sizeof(call->frontend), "%s", frontend);
	timer_once(call->timeout, LOCATE_TIMEOUT);
	stream_send_message(call->stream, chain);
}

void directory_client_relay(struct directory_client *client, const Kvy__Relay *request, int fd)
{
	const char *frontend = directory_client_pick_frontend(client);

	if (!frontend) {
		close(fd);
		return;
	}
	struct stream *stream =
		stream_open(client->bus, frontend, KVY__METHOD__METHOD_RELAY, NULL, NULL);
	stream_share(stream, request->tenant_id.data, request->tenant_id.len);
	stream_send_message(stream, request);
	tunnel_start(client->loop, stream, fd);
}

struct directory_client *directory_client_create(struct loop *loop, struct bus *bus)
{
	struct directory_client *client = xmalloc(sizeof(*client));

	*client = (struct directory_client){
		.loop = loop, .bus = bus, .frontends.turn = (unsigned)random_u64()};
	return client;
}

void directory_client_destroy(struct directory_client *client)
{
	free(client);
}

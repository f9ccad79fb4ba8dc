#include "frontend/control/relay.h"
#include "base/message.h"
#include "frontend/policy/access.h"

/* Each holds at most a stream's window and backlog in each direction. */
#define MAX_RELAYS 512

struct relay_side {
	struct pull_relay *relay;
	struct stream *stream;
	struct relay_side *other;
};

struct pull_relay {
	struct control *control;
	struct relay_side asker, holder;
	uint8_t tenant_id[TENANT_ID_SIZE];
};

static void on_bytes(void *context, void *data, size_t size)
{
	struct relay_side *side = context;

	/* Empty ones would queue without adding to the backlog. */
	if (size)
		stream_give(side->other->stream, data, size);
	else
		free(data);
	if (stream_backlog(side->other->stream) > STREAM_BACKLOG_HIGH)
		stream_pause(side->stream, true);
}

static void on_drained(void *context)
{
	struct relay_side *side = context;

	stream_pause(side->other->stream, false);
}

static void on_ended(void *context, enum stream_result result, UNUSED const char *error)
{
	struct relay_side *side = context;

	stream_end(side->other->stream, result == STREAM_DONE ? NULL : "the other worker has gone");
	fair_slots_give_back(&side->relay->control->relays, side->relay->tenant_id);
	free(side->relay);
}

static void join(struct control *control, struct stream *asker, const struct node *node,
                 const Kvy__Relay *request)
{
	static const struct stream_handlers handlers = {on_bytes, on_drained, on_ended};
	struct pull_relay *relay = xmalloc(sizeof(*relay));
	struct stream *holder =
		control_call(control, node, KVY__METHOD__METHOD_RELAY, &handlers, &relay->holder);

	*relay = (struct pull_relay){
		control, {relay, asker, &relay->holder}, .holder = {relay, holder, &relay->asker}};
	memcpy(relay->tenant_id, request->tenant_id.data, TENANT_ID_SIZE);
	stream_share(asker, relay->tenant_id, TENANT_ID_SIZE);
	stream_share(holder, relay->tenant_id, TENANT_ID_SIZE);
	stream_accept(asker, &handlers, &relay->asker);
	stream_send_message(holder, request);
}

/* NULL unless the tenant may use both nodes. */
static const struct node *find_holder(const struct cluster *cluster, const struct node *asker,
                                      const Kvy__Relay *request)
{
	const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, request->tenant_id);
	const struct node *holder = cluster_node(cluster, request->node);
	bool allowed = tenant && holder && holder->online && access_allows_node(tenant, asker) &&
	               access_allows_node(tenant, holder);

	return allowed ? holder : NULL;
}

void relay_serve(struct control *control, const struct node *asker, struct stream *stream,
                 const void *data, size_t size)
{
	Kvy__Relay *request = message_unpack(&kvy__relay__descriptor, data, size);
	const struct node *holder = request ? find_holder(&control->cluster, asker, request) : NULL;

	if (!holder)
		stream_end(stream, "the tenant has no such node online");
	else if (!fair_slots_take(&control->relays, MAX_RELAYS, request->tenant_id.data))
		stream_end(stream, "the frontend relays too many pulls for the tenant");
	else
		join(control, stream, holder, request);
	message_free(request);
}

#include "frontend/control/relay.h"
#include "frontend/api/admission.h"
#include "frontend/policy/access.h"

/* Each holds at most a stream's window and backlog in each direction. */
#define MAX_RELAYS 256

struct relay_side {
	struct pull_relay *relay;
	struct stream *stream;
	struct relay_side *other;
};

struct pull_relay {
	struct frontend *frontend;
	struct relay_side asker, holder;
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
	side->relay->frontend->relays--;
	free(side->relay);
}

static void join(struct frontend *frontend, struct stream *asker, const Kvy__Relay *request)
{
	static const struct stream_handlers handlers = {on_bytes, on_drained, on_ended};
	struct pull_relay *relay = xmalloc(sizeof(*relay));
	struct stream *holder = stream_open(frontend->bus, request->node, KVY__METHOD__METHOD_RELAY,
	                                    &handlers, &relay->holder);

	*relay = (struct pull_relay){
		frontend, {relay, asker, &relay->holder}, {relay, holder, &relay->asker}};
	frontend->relays++;
	stream_accept(asker, &handlers, &relay->asker);
	stream_send_message(holder, request);
}

static bool is_allowed(struct frontend *frontend, const char *caller, const Kvy__Relay *request)
{
	const Kvy__Tenant *tenant = admission_tenant_by_id(frontend, request->tenant_id);
	const struct node *asker = fleet_node(frontend, caller);
	const struct node *holder = fleet_node(frontend, request->node);

	return tenant && asker && holder && holder->online && access_allows_node(tenant, asker) &&
	       access_allows_node(tenant, holder);
}

void relay_serve(struct frontend *frontend, struct stream *stream, const void *data, size_t size)
{
	Kvy__Relay *request = message_unpack(&kvy__relay__descriptor, data, size);

	if (!request || !is_allowed(frontend, stream_peer(stream), request))
		stream_end(stream, "the tenant has no such node online");
	else if (frontend->relays == MAX_RELAYS)
		stream_end(stream, "the frontend relays too many pulls");
	else
		join(frontend, stream, request);
	message_free(request);
}

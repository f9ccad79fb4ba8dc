#include "frontend/control/directory_sync.h"
#include "base/message.h"
#include "frontend/api/admission.h"
#include "frontend/policy/access.h"
#include "frontend/state/directory.h"

/* Their windows together stay far below what NATS lets a subscriber fall behind. */
#define MAX_DUMPS 16

static void apply(struct node *node, const Kvy__BlockEvents *events)
{
	if (events->n_layouts != events->n_hints || events->n_tiers != events->n_hints)
		return;
	for (size_t i = 0; i < events->n_hints; i++) {
		const struct directory_entry entry = {events->hints[i], events->layouts[i],
		                                      node->number, (uint8_t)events->tiers[i]};

		directory_note(node->frontend->directory, &entry);
	}
}

void directory_sync_hear(struct frontend *frontend, const char *sender, const void *data,
                         size_t size)
{
	Kvy__BlockEvents *events = message_unpack(&kvy__block_events__descriptor, data, size);
	struct node *node = fleet_node(frontend, sender);

	if (events && node && node->online && events->boot == node->heartbeat->boot) {
		node->in_step &= events->number == node->last_events + 1;
		node->last_events = events->number;
		apply(node, events);
	}
	message_free(events);
}

static void on_page(void *node, void *data, size_t size)
{
	Kvy__BlockEvents *events = message_unpack(&kvy__block_events__descriptor, data, size);

	if (events)
		apply(node, events);
	message_free(events);
	free(data);
}

static void ask_for_dump(struct node *node);

static void on_dumped(void *context, enum stream_result result, UNUSED const char *error)
{
	struct node *node = context;

	node->dump = NULL;
	node->frontend->dumps--;
	node->in_step &= result == STREAM_DONE;
	/* Those that found no room need not wait for their next heartbeat. */
	for (struct node *next = node->hh.next; next && result == STREAM_DONE; next = next->hh.next)
		ask_for_dump(next);
}

static void ask_for_dump(struct node *node)
{
	static const struct stream_handlers handlers = {.message = on_page, .ended = on_dumped};

	if (!node->online || node->in_step || node->dump || node->frontend->dumps == MAX_DUMPS)
		return;
	directory_forget_node(node->frontend->directory, node->number);
	node->in_step = true;
	node->frontend->dumps++;
	node->dump = stream_open(node->frontend->bus, node->name, KVY__METHOD__METHOD_DUMP,
	                         &handlers, node);
	stream_send(node->dump, "", 0);
}

void directory_sync_forget(struct node *node)
{
	node->frontend->dumps -= node->dump != NULL;
	stream_end(node->dump, "no longer needed");
	node->dump = NULL;
	node->in_step = false;
	directory_forget_node(node->frontend->directory, node->number);
}

void directory_sync_check(struct node *node)
{
	node->in_step &= node->heartbeat->last_events == node->last_events;
	node->last_events = node->heartbeat->last_events;
	ask_for_dump(node);
}

/* Each asker begins after itself, so that equal holders share the pulls. */
static size_t list_sources(const struct node *asker, const Kvy__Tenant *tenant, uint16_t *numbers)
{
	size_t count = 0;

	for (const struct node *node = asker;
	     (node = node->hh.next ? node->hh.next : asker->frontend->nodes) != asker;)
		if (node->online && access_allows_node(tenant, node))
			numbers[count++] = node->number;
	return count;
}

static void answer(const struct node *asker, const Kvy__Tenant *tenant, struct stream *stream,
                   const Kvy__Locate *question)
{
	const struct directory_chain chain = {question->hints, question->n_hints, question->layout};
	struct directory_holder found[DIRECTORY_MAX_HOLDERS];
	Kvy__Holder holders[DIRECTORY_MAX_HOLDERS];
	Kvy__Holder *list[DIRECTORY_MAX_HOLDERS];
	Kvy__Holders reply = KVY__HOLDERS__INIT;
	uint16_t sources[MAX_NODES];
	size_t count = list_sources(asker, tenant, sources);

	reply.holders = list;
	reply.n_holders =
		directory_locate(asker->frontend->directory, &chain, sources, count, found);
	for (size_t i = 0; i < reply.n_holders; i++) {
		list[i] = &holders[i];
		kvy__holder__init(list[i]);
		/* One that holds only another layout is asked for one block, and says so. */
		holders[i].count = found[i].count ? (uint32_t)found[i].count : 1;
		NODES_EACH (node, asker->frontend) {
			if (node->number != found[i].node)
				continue;
			holders[i].data_url = node->heartbeat->data_url;
			holders[i].node = node->name;
		}
	}
	stream_send_message(stream, &reply);
}

void directory_sync_locate(struct frontend *frontend, struct stream *stream, const void *data,
                           size_t size)
{
	Kvy__Locate *question = message_unpack(&kvy__locate__descriptor, data, size);
	const struct node *asker = fleet_node(frontend, stream_peer(stream));
	const Kvy__Tenant *tenant =
		question ? admission_tenant_by_id(frontend, question->tenant_id) : NULL;

	if (tenant && asker && access_allows_node(tenant, asker))
		answer(asker, tenant, stream, question);
	stream_end(stream, NULL);
	message_free(question);
}

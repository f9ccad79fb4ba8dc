#include "frontend/control/directory_sync.h"
#include "base/message.h"
#include "frontend/policy/access.h"

/* Their windows together stay far below what NATS lets a subscriber fall behind. */
#define MAX_DUMPS 16

/* One worker's events, as far as they have come. */
struct block_feed {
	const struct node *node;
	struct control *control;
	bool in_step; /* no event since the last dump is missing */
	uint64_t last_events;
	struct stream *dump;
	UT_hash_handle hh;
};

struct directory_sync {
	struct block_feed *feeds;
	size_t dumps;
};

struct directory_sync *directory_sync_create(void)
{
	return xcalloc(1, sizeof(struct directory_sync));
}

void directory_sync_destroy(struct directory_sync *sync)
{
	struct block_feed *feed, *next;

	TABLE_DRAIN (sync->feeds, feed, next)
		free(feed);
	free(sync);
}

static struct block_feed *feed_of(struct control *control, const struct node *node)
{
	struct block_feed *feed;

	HASH_FIND_PTR(control->directory_sync->feeds, &node, feed);
	if (!feed) {
		feed = xmalloc(sizeof(*feed));
		*feed = (struct block_feed){.node = node, .control = control};
		HASH_ADD_PTR(control->directory_sync->feeds, node, feed);
	}
	return feed;
}

static void apply(const struct block_feed *feed, const Kvy__BlockEvents *events)
{
	if (events->n_layouts != events->n_hints || events->n_tiers != events->n_hints)
		return;
	for (size_t i = 0; i < events->n_hints; i++) {
		const struct directory_entry entry = {events->hints[i], events->layouts[i],
		                                      feed->node->number,
		                                      (uint8_t)events->tiers[i]};

		directory_note(feed->control->cluster.directory, &entry);
	}
}

void directory_sync_hear(struct control *control, const char *sender, const void *data, size_t size)
{
	Kvy__BlockEvents *events = message_unpack(&kvy__block_events__descriptor, data, size);
	const struct node *node = cluster_node(&control->cluster, sender);

	if (events && node && node->online && events->boot == node->heartbeat->boot) {
		struct block_feed *feed = feed_of(control, node);

		feed->in_step &= events->number == feed->last_events + 1;
		feed->last_events = events->number;
		apply(feed, events);
	}
	message_free(events);
}

static void on_page(void *feed, void *data, size_t size)
{
	Kvy__BlockEvents *events = message_unpack(&kvy__block_events__descriptor, data, size);

	if (events)
		apply(feed, events);
	message_free(events);
	free(data);
}

static void ask_for_dump(struct block_feed *feed);

static void on_dumped(void *context, enum stream_result result, UNUSED const char *error)
{
	struct block_feed *feed = context;

	feed->dump = NULL;
	feed->control->directory_sync->dumps--;
	feed->in_step &= result == STREAM_DONE;
	/* Those that found no room need not wait for their next heartbeat. */
	for (struct block_feed *next = feed->hh.next; next && result == STREAM_DONE;
	     next = next->hh.next)
		ask_for_dump(next);
}

static void ask_for_dump(struct block_feed *feed)
{
	static const struct stream_handlers handlers = {.message = on_page, .ended = on_dumped};
	struct control *control = feed->control;

	if (!feed->node->online || feed->in_step || feed->dump ||
	    control->directory_sync->dumps == MAX_DUMPS)
		return;
	directory_forget_node(control->cluster.directory, feed->node->number);
	feed->in_step = true;
	control->directory_sync->dumps++;
	feed->dump = control_call(control, feed->node, KVY__METHOD__METHOD_DUMP, &handlers, feed);
	stream_send(feed->dump, "", 0);
}

void directory_sync_forget(struct control *control, const struct node *node)
{
	struct block_feed *feed = feed_of(control, node);

	control->directory_sync->dumps -= feed->dump != NULL;
	stream_end(feed->dump, "no longer needed");
	feed->dump = NULL;
	feed->in_step = false;
}

void directory_sync_check(struct control *control, const struct node *node)
{
	struct block_feed *feed = feed_of(control, node);

	feed->in_step &= node->heartbeat->last_events == feed->last_events;
	feed->last_events = node->heartbeat->last_events;
	ask_for_dump(feed);
}

/* Each asker begins after itself, so that equal holders share the pulls. */
static size_t list_sources(const struct cluster *cluster, const struct node *asker,
                           const Kvy__Tenant *tenant, uint16_t *numbers)
{
	size_t count = 0;

	for (const struct node *node = asker;
	     (node = node->hh.next ? node->hh.next : cluster->nodes) != asker;)
		if (node->online && access_allows_node(tenant, node))
			numbers[count++] = node->number;
	return count;
}

static void answer(const struct cluster *cluster, const struct node *asker,
                   const Kvy__Tenant *tenant, struct stream *stream, const Kvy__Locate *question)
{
	const struct directory_chain chain = {question->hints, question->n_hints, question->layout};
	struct directory_holder found[DIRECTORY_MAX_HOLDERS];
	Kvy__Holder holders[DIRECTORY_MAX_HOLDERS];
	Kvy__Holder *list[DIRECTORY_MAX_HOLDERS];
	Kvy__Holders reply = KVY__HOLDERS__INIT;
	uint16_t sources[MAX_NODES];
	size_t count = list_sources(cluster, asker, tenant, sources);

	reply.holders = list;
	reply.n_holders = directory_locate(cluster->directory, &chain, sources, count, found);
	for (size_t i = 0; i < reply.n_holders; i++) {
		list[i] = &holders[i];
		kvy__holder__init(list[i]);
		/* One that holds only another layout is asked for one block, and says so. */
		holders[i].count = found[i].count ? (uint32_t)found[i].count : 1;
		NODES_EACH (node, cluster) {
			if (node->number != found[i].node)
				continue;
			holders[i].data_url = node->heartbeat->data_url;
			holders[i].node = node->name;
		}
	}
	stream_send_message(stream, &reply);
}

void directory_sync_locate(struct control *control, const struct node *asker, struct stream *stream,
                           const void *data, size_t size)
{
	Kvy__Locate *question = message_unpack(&kvy__locate__descriptor, data, size);
	const Kvy__Tenant *tenant =
		question ? tenant_by_id(&control->cluster.tenants, question->tenant_id) : NULL;

	if (tenant && access_allows_node(tenant, asker))
		answer(&control->cluster, asker, tenant, stream, question);
	stream_end(stream, NULL);
	message_free(question);
}

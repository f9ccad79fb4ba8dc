#include "worker/directory/block_events.h"

#include <sys/param.h>

#define PAGE_EVENTS 4096
#define BATCH_DELAY MILLISECOND
/* A batch costs NATS and each frontend as much as a put of 1 MiB, so a long run of them slows. */
#define BATCH_PERIOD (10 * MILLISECOND)
#define BATCH_BURST 16

struct event_page {
	Kvy__BlockEvents message;
	size_t count;
	struct store_event events[PAGE_EVENTS];
	uint64_t hints[PAGE_EVENTS];
	uint32_t layouts[PAGE_EVENTS];
	uint32_t tiers[PAGE_EVENTS];
};

struct block_events {
	struct bus *bus;
	struct block_service *blocks;
	struct prefix_index *index;
	uint64_t boot;
	uint64_t last_number;
	struct timer *batch;
	bool batching;
	kvy_time due;           /* the last batch's turn, at one a period */
	struct event_page page; /* changes that have yet to be published */
};

struct block_dump {
	struct block_events *events;
	struct stream *stream;
	uint64_t cursor;
	bool past_blocks;
	struct prefix_index_cursor hashes;
};

static Kvy__BlockEvents *message_of(struct event_page *page)
{
	Kvy__BlockEvents *message = &page->message;

	kvy__block_events__init(message);
	for (size_t i = 0; i < page->count; i++) {
		page->hints[i] = page->events[i].hint;
		page->layouts[i] = page->events[i].layout;
		page->tiers[i] = page->events[i].tier;
	}
	message->hints = page->hints;
	message->layouts = page->layouts;
	message->tiers = page->tiers;
	message->n_hints = message->n_layouts = message->n_tiers = page->count;
	return message;
}

static void publish(struct block_events *events)
{
	Kvy__BlockEvents *message = message_of(&events->page);

	message->boot = events->boot;
	message->number = ++events->last_number;
	bus_broadcast(events->bus, TOPIC_BLOCKS, message);
	events->page.count = 0;
}

static void announce(void *context, const struct store_event *event)
{
	struct block_events *events = context;
	struct event_page *page = &events->page;

	page->events[page->count++] = *event;
	if (page->count == PAGE_EVENTS)
		publish(events);
}

void block_events_flush(struct block_events *events)
{
	struct store_event taken[PAGE_EVENTS];
	size_t count;

	events->batching = false;
	do {
		bool lost = false;

		count = block_service_take_events(events->blocks, taken, PAGE_EVENTS, &lost);
		/* A skipped number makes the frontends ask for a dump. */
		events->last_number += lost;
		if (lost)
			prefix_index_clear(events->index);
		for (size_t i = 0; i < count; i++) {
			announce(events, &taken[i]);
			prefix_index_follow(events->index, &taken[i]);
		}
	} while (count == PAGE_EVENTS);
	if (events->page.count > 0)
		publish(events);
}

static void on_batch(void *events)
{
	block_events_flush(events);
}

void block_events_schedule(struct block_events *events)
{
	if (events->batching)
		return;
	events->batching = true;
	kvy_time now = clock_now();
	events->due = MAX(events->due, now - BATCH_BURST * BATCH_PERIOD) + BATCH_PERIOD;
	events->due = MIN(events->due, now + BATCH_PERIOD);
	timer_once(events->batch, MAX(events->due - now, BATCH_DELAY));
}

static size_t fill_page(struct block_dump *dump, struct store_event *page)
{
	struct store *store = block_service_store(dump->events->blocks);
	size_t count = dump->past_blocks ? 0 : store_dump(store, &dump->cursor, page, PAGE_EVENTS);

	dump->past_blocks = count == 0;
	return count ? count
	             : prefix_index_dump(dump->events->index, &dump->hashes, page, PAGE_EVENTS);
}

static void send_pages(void *context)
{
	struct block_dump *dump = context;
	struct event_page page;

	while (stream_backlog(dump->stream) == 0) {
		page.count = fill_page(dump, page.events);
		if (page.count == 0) {
			stream_end(dump->stream, NULL);
			free(dump);
			return;
		}
		stream_send_message(dump->stream, message_of(&page));
	}
}

static void on_dump_ended(void *dump, UNUSED enum stream_result result, UNUSED const char *error)
{
	free(dump);
}

void block_events_dump(struct block_events *events, struct stream *stream)
{
	static const struct stream_handlers handlers = {.drained = send_pages,
	                                                .ended = on_dump_ended};
	struct block_dump *dump = xmalloc(sizeof(*dump));

	*dump = (struct block_dump){.events = events, .stream = stream};
	stream_accept(stream, &handlers, dump);
	send_pages(dump);
}

struct prefix_index *block_events_index(struct block_events *events)
{
	return events->index;
}

uint64_t block_events_last_number(const struct block_events *events)
{
	return events->last_number;
}

struct block_events *block_events_create(struct loop *loop, struct bus *bus,
                                         struct block_service *blocks, uint64_t boot)
{
	struct block_events *events = xcalloc(1, sizeof(*events));

	events->bus = bus;
	events->blocks = blocks;
	events->boot = boot;
	events->batch = timer_new(loop, on_batch, events);
	events->index = prefix_index_create(announce, events);
	return events;
}

void block_events_destroy(struct block_events *events)
{
	if (!events)
		return;
	timer_free(events->batch);
	prefix_index_destroy(events->index);
	free(events);
}

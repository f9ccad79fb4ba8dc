#include "worker/announcer.h"
#include "base/message.h"
#include "bus/stream.h"

#include <string.h>

#define FRONTEND_SILENCE (3 * SECOND)
#define PAGE_NOTES 4096
#define BATCH_DELAY MILLISECOND
#define LOCATE_PATIENCE (1500 * MILLISECOND)

struct page {
	Kvy__BlockEvents events;
	struct store_note notes[PAGE_NOTES];
	uint64_t hints[PAGE_NOTES];
	uint32_t layouts[PAGE_NOTES];
	uint32_t tiers[PAGE_NOTES];
};

struct dump {
	struct announcer *announcer;
	struct stream *stream;
	uint64_t cursor;
};

struct question {
	struct locate *locate;
	struct stream *stream;
	struct timer *patience;
	Kvy__Holders *holders;
};

static Kvy__BlockEvents *events_of(struct page *page, size_t count)
{
	Kvy__BlockEvents *events = &page->events;

	kvy__block_events__init(events);
	for (size_t i = 0; i < count; i++) {
		page->hints[i] = page->notes[i].hint;
		page->layouts[i] = page->notes[i].layout;
		page->tiers[i] = page->notes[i].tier;
	}
	events->hints = page->hints;
	events->layouts = page->layouts;
	events->tiers = page->tiers;
	events->n_hints = events->n_layouts = events->n_tiers = count;
	return events;
}

void announcer_flush(struct announcer *announcer)
{
	struct page page;
	size_t count;

	announcer->batching = false;
	do {
		bool lost = false;

		count = block_service_take_notes(announcer->blocks, page.notes, PAGE_NOTES, &lost);
		/* A skipped number makes the frontends ask for a dump. */
		announcer->last_number += lost;
		if (count == 0)
			return;
		Kvy__BlockEvents *events = events_of(&page, count);
		events->boot = announcer->boot;
		events->number = ++announcer->last_number;
		bus_broadcast(announcer->bus, TOPIC_BLOCKS, events);
	} while (count == PAGE_NOTES);
}

static void on_batch(void *announcer)
{
	announcer_flush(announcer);
}

static void on_noted(void *context)
{
	struct announcer *announcer = context;

	if (announcer->batching || !announcer->batch)
		return;
	announcer->batching = true;
	timer_once(announcer->batch, BATCH_DELAY);
}

static void send_pages(void *context)
{
	struct dump *dump = context;
	struct store *store = block_service_store(dump->announcer->blocks);
	struct page page;

	while (stream_backlog(dump->stream) == 0) {
		size_t count = store_dump(store, &dump->cursor, page.notes, PAGE_NOTES);

		if (count == 0) {
			stream_end(dump->stream, NULL);
			free(dump);
			return;
		}
		stream_send_message(dump->stream, events_of(&page, count));
	}
}

static void on_dump_ended(void *dump, UNUSED enum stream_result result, UNUSED const char *error)
{
	free(dump);
}

void announcer_dump(struct announcer *announcer, struct stream *stream)
{
	static const struct stream_handlers handlers = {.drained = send_pages,
	                                                .ended = on_dump_ended};
	struct dump *dump = xmalloc(sizeof(*dump));

	*dump = (struct dump){announcer, stream, 0};
	stream_accept(stream, &handlers, dump);
	send_pages(dump);
}

static bool has_frontend(const struct announcer *announcer)
{
	return *announcer->frontend && clock_now() - announcer->frontend_heard <= FRONTEND_SILENCE;
}

void announcer_hear(struct announcer *announcer, const char *frontend)
{
	if (has_frontend(announcer) && strcmp(announcer->frontend, frontend) != 0)
		return;
	snprintf(announcer->frontend, sizeof(announcer->frontend), "%s", frontend);
	announcer->frontend_heard = clock_now();
}

static void on_holders(void *context, void *data, size_t size)
{
	struct question *question = context;

	if (!question->holders)
		question->holders = message_unpack(&kvy__holders__descriptor, data, size);
	free(data);
}

static void on_answered(void *context, UNUSED enum stream_result result, UNUSED const char *error)
{
	struct question *question = context;

	block_service_located(question->locate, question->holders);
	timer_free(question->patience);
	message_free(question->holders);
	free(question);
}

static void on_patience_over(void *context)
{
	struct question *question = context;

	stream_end(question->stream, "too late");
	on_answered(question, STREAM_LOST, NULL);
}

static void on_locate(void *context, struct locate *locate, const Kvy__Locate *chain)
{
	static const struct stream_handlers handlers = {.message = on_holders,
	                                                .ended = on_answered};
	struct announcer *announcer = context;

	if (!announcer->batch || !has_frontend(announcer) || !bus_is_connected(announcer->bus)) {
		block_service_located(locate, NULL);
		return;
	}
	struct question *question = xmalloc(sizeof(*question));
	*question = (struct question){
		.locate = locate,
		.stream = stream_open(announcer->bus, announcer->frontend,
	                              KVY__METHOD__METHOD_LOCATE, &handlers, question),
		.patience = timer_new(announcer->loop, on_patience_over, question),
	};
	timer_once(question->patience, LOCATE_PATIENCE);
	stream_send_message(question->stream, chain);
}

struct block_hooks announcer_init(struct announcer *announcer, struct loop *loop)
{
	announcer->loop = loop;
	announcer->boot = random_u64();
	announcer->batch = timer_new(loop, on_batch, announcer);
	return (struct block_hooks){on_locate, on_noted, announcer};
}

void announcer_stop(struct announcer *announcer)
{
	timer_free(announcer->batch);
	announcer->batch = NULL;
}

#include "worker/announcer.h"
#include "base/message.h"
#include "bus/stream.h"
#include "worker/tunnel.h"

#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define FRONTEND_SILENCE (3 * SECOND)
#define PAGE_NOTES 4096
#define BATCH_DELAY MILLISECOND
/* A batch costs NATS and each frontend as much as a put of 1 MiB, so a long run of them slows. */
#define BATCH_PERIOD (10 * MILLISECOND)
#define BATCH_BURST 16
#define LOCATE_PATIENCE (1500 * MILLISECOND)

struct page {
	Kvy__BlockEvents events;
	size_t count;
	struct store_event notes[PAGE_NOTES];
	uint64_t hints[PAGE_NOTES];
	uint32_t layouts[PAGE_NOTES];
	uint32_t tiers[PAGE_NOTES];
};

struct dump {
	struct announcer *announcer;
	struct stream *stream;
	uint64_t cursor;
	bool past_blocks;
	struct ties_cursor marks;
};

struct question {
	struct locate *locate;
	struct stream *stream;
	struct timer *patience;
	Kvy__Holders *holders;
};

static Kvy__BlockEvents *events_of(struct page *page)
{
	size_t count = page->count;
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

static void publish(struct announcer *announcer)
{
	Kvy__BlockEvents *events = events_of(announcer->page);

	events->boot = announcer->boot;
	events->number = ++announcer->last_number;
	bus_broadcast(announcer->bus, TOPIC_BLOCKS, events);
	announcer->page->count = 0;
}

static void announce(void *context, const struct store_event *note)
{
	struct announcer *announcer = context;
	struct page *page = announcer->page;

	page->notes[page->count++] = *note;
	if (page->count == PAGE_NOTES)
		publish(announcer);
}

void announcer_flush(struct announcer *announcer)
{
	struct store_event notes[PAGE_NOTES];
	size_t count;

	announcer->batching = false;
	do {
		bool lost = false;

		count = block_service_take_events(announcer->blocks, notes, PAGE_NOTES, &lost);
		/* A skipped number makes the frontends ask for a dump. */
		announcer->last_number += lost;
		if (lost)
			ties_clear(announcer->ties);
		for (size_t i = 0; i < count; i++) {
			announce(announcer, &notes[i]);
			ties_follow(announcer->ties, &notes[i]);
		}
	} while (count == PAGE_NOTES);
	if (announcer->page->count > 0)
		publish(announcer);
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
	kvy_time now = clock_now();
	announcer->due = MAX(announcer->due, now - BATCH_BURST * BATCH_PERIOD) + BATCH_PERIOD;
	announcer->due = MIN(announcer->due, now + BATCH_PERIOD);
	timer_once(announcer->batch, MAX(announcer->due - now, BATCH_DELAY));
}

static size_t fill_page(struct dump *dump, struct store_event *notes)
{
	struct store *store = block_service_store(dump->announcer->blocks);
	size_t count = dump->past_blocks ? 0 : store_dump(store, &dump->cursor, notes, PAGE_NOTES);

	dump->past_blocks = count == 0;
	return count ? count : ties_dump(dump->announcer->ties, &dump->marks, notes, PAGE_NOTES);
}

static void send_pages(void *context)
{
	struct dump *dump = context;
	struct page page;

	while (stream_backlog(dump->stream) == 0) {
		page.count = fill_page(dump, page.notes);
		if (page.count == 0) {
			stream_end(dump->stream, NULL);
			free(dump);
			return;
		}
		stream_send_message(dump->stream, events_of(&page));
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

	*dump = (struct dump){.announcer = announcer, .stream = stream};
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

static bool can_call(const struct announcer *announcer)
{
	return announcer->batch && has_frontend(announcer) && bus_is_connected(announcer->bus);
}

static void on_locate(void *context, struct locate *locate, const Kvy__Locate *chain)
{
	static const struct stream_handlers handlers = {.message = on_holders,
	                                                .ended = on_answered};
	struct announcer *announcer = context;

	if (!can_call(announcer)) {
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

static void on_relay(void *context, const Kvy__Relay *wish, int fd)
{
	struct announcer *announcer = context;

	if (!can_call(announcer)) {
		close(fd);
		return;
	}
	struct stream *stream = stream_open(announcer->bus, announcer->frontend,
	                                    KVY__METHOD__METHOD_RELAY, NULL, NULL);
	stream_send_message(stream, wish);
	tunnel_start(announcer->loop, stream, fd);
}

void announcer_relay(struct announcer *announcer, struct stream *stream)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
		stream_end(stream, "it has no descriptor left");
		return;
	}
	block_service_adopt(announcer->blocks, pair[0]);
	tunnel_start(announcer->loop, stream, pair[1]);
}

void announcer_begin_prompt(struct announcer *announcer, struct prompt *prompt)
{
	HASH_ADD(hh, announcer->prompts, grant, DIGEST_SIZE, prompt);
}

void announcer_end_prompt(struct announcer *announcer, struct prompt *prompt)
{
	HASH_DEL(announcer->prompts, prompt);
	free(prompt->chain);
}

void announcer_remember(struct announcer *announcer, const struct prompt_marks *marks)
{
	ties_remember(announcer->ties, marks);
	announcer_flush(announcer);
}

static struct prompt *prompt_of(const struct announcer *announcer, const struct digest *grant)
{
	struct prompt *prompt;

	HASH_FIND(hh, announcer->prompts, grant, DIGEST_SIZE, prompt);
	return prompt;
}

static struct recompute on_recompute(void *announcer, const struct digest *grant)
{
	const struct prompt *prompt = prompt_of(announcer, grant);

	return prompt ? *prompt->recompute : (struct recompute){0};
}

static uint64_t hint_of(const struct engine_lookup *lookup, size_t index)
{
	return block_hint(lookup->owner.tenant_id, &lookup->names[index].key);
}

static struct store_event peek(const struct announcer *announcer,
                               const struct engine_lookup *lookup, size_t index)
{
	struct store *store = block_service_store(announcer->blocks);
	const struct block_name *name = &lookup->names[index];

	return (struct store_event){hint_of(lookup, index), block_layout_tag(&name->layout),
	                            store_peek(store, &lookup->owner, name)};
}

static void bind_prompt(struct announcer *announcer, struct prompt *prompt,
                        const struct engine_lookup *lookup)
{
	struct store_event *chain = xreallocarray(NULL, lookup->count, sizeof(*chain));

	prompt->chain = xreallocarray(NULL, lookup->count, sizeof(*prompt->chain));
	prompt->length = lookup->count;
	for (size_t i = 0; i < lookup->count; i++) {
		chain[i] = peek(announcer, lookup, i);
		prompt->chain[i] = chain[i].hint;
	}
	ties_bind(announcer->ties, &prompt->marks, chain, lookup->count);
	free(chain);
}

/* The lookup has some of the prompt's blocks, perhaps some of the reply's, then a snapshot. */
static void bind_snapshot(struct announcer *announcer, const struct prompt *prompt,
                          const struct engine_lookup *lookup)
{
	size_t shared = 0;

	while (shared < MIN(prompt->length, lookup->count) &&
	       hint_of(lookup, shared) == prompt->chain[shared])
		shared++;
	if (shared == lookup->count)
		return;
	const struct store_event last = peek(announcer, lookup, lookup->count - 1);
	ties_bind_snapshot(announcer->ties, &prompt->marks, shared, prompt->length, &last);
}

static void on_looked_up(void *context, const struct engine_lookup *lookup)
{
	struct announcer *announcer = context;
	struct prompt *prompt = prompt_of(announcer, &lookup->grant);

	if (!prompt || !prompt->marks.count)
		return;
	/* So that the ties follow only what happens after they are made. */
	announcer_flush(announcer);
	if (!prompt->chain)
		bind_prompt(announcer, prompt, lookup);
	else if (prompt->load->snapshots)
		bind_snapshot(announcer, prompt, lookup);
	on_noted(announcer);
}

struct block_hooks announcer_init(struct announcer *announcer, struct loop *loop)
{
	announcer->loop = loop;
	announcer->boot = random_u64();
	announcer->batch = timer_new(loop, on_batch, announcer);
	announcer->page = xcalloc(1, sizeof(*announcer->page));
	announcer->ties = ties_create(announce, announcer);
	return (struct block_hooks){.locate = on_locate,
	                            .events_ready = on_noted,
	                            .context = announcer,
	                            .looked_up = on_looked_up,
	                            .recompute = on_recompute,
	                            .relay = on_relay};
}

void announcer_stop(struct announcer *announcer)
{
	timer_free(announcer->batch);
	announcer->batch = NULL;
	ties_destroy(announcer->ties);
	free(announcer->page);
}

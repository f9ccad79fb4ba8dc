#include "worker/copies/offerer.h"
#include "base/message.h"
#include "base/text.h"
#include "loop/pool.h"
#include "worker/copies/chain_set.h"

#include <sys/param.h>

#define WATCH_PERIOD (100 * MILLISECOND)
#define RETRY_PAUSE (100 * MILLISECOND)
#define MAX_UNANSWERED 4 /* offers in a row */
/*
 * One slow peer must not use up a round. If a second is needed, the fault may be this worker's own
 * link, and changing peers would only start the same chains again.
 */
#define FIRST_PATIENCE (30 * SECOND)

struct offerer {
	const struct copy_host *host;
	struct pool *pool;
	struct timer *timer;
	struct offer_round round;
	struct offer_progress progress;
	bool busy, closing;

	struct copy_plan plan; /* the pool's while it surveys, as is survey_time */
	kvy_duration survey_time;
	size_t next;                        /* batch */
	uint64_t batch_blocks, batch_bytes; /* that have been counted as held */
	unsigned unanswered;

	/* The offer under way. */
	char frontend[MEMBER_NAME_SIZE];
	struct stream *stream;
	Kvy__ChainSet *chains;
	Kvy__OfferResult *result;
};

static void end_offer(struct offerer *offerer)
{
	stream_end(offerer->stream, "no longer needed");
	message_free(offerer->chains);
	message_free(offerer->result);
	offerer->stream = NULL;
	offerer->chains = NULL;
	offerer->result = NULL;
}

static void note_shortfall(struct offerer *offerer, const char *why)
{
	struct error *shortfall = &offerer->progress.shortfall;

	error_format(shortfall, "%.300s", why);
	text_make_printable(shortfall->message);
}

/* why is NULL when every batch has had its turn. */
static void finish(struct offerer *offerer, const char *why)
{
	struct offer_progress *progress = &offerer->progress;

	if (why)
		note_shortfall(offerer, why);
	if (progress->held_blocks == progress->blocks)
		note_shortfall(offerer, "");
	else if (!*progress->shortfall.message)
		note_shortfall(offerer, "they were evicted meanwhile, or are past the limits");
	end_offer(offerer);
	timer_stop(offerer->timer);
	copy_plan_finish(&offerer->plan);
	offerer->busy = false;
	offerer->round.done(offerer->round.context);
}

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, DIGEST_SIZE);
}

/* The set also has the blocks before the batch's, which count in their own batches. */
static void count_held(struct offerer *offerer, const uint8_t *held)
{
	const struct copy_batch *batch = &offerer->plan.batches[offerer->next];
	const Kvy__ChainSet *chains = offerer->chains;
	struct offer_progress *progress = &offerer->progress;
	struct digest *own = xreallocarray(NULL, batch->count, sizeof(*own));
	uint64_t blocks = 0, bytes = 0;

	qsort(memcpy(own, batch->keys, batch->count * sizeof(*own)), batch->count, sizeof(*own),
	      compare_keys);
	for (size_t i = 0; i < chains_count(chains); i++) {
		if (!held[i] ||
		    !bsearch(chains_key(chains, i), own, batch->count, sizeof(*own), compare_keys))
			continue;
		blocks++;
		bytes += chains->sizes[i];
	}
	progress->held_blocks = progress->held_blocks - offerer->batch_blocks + blocks;
	progress->held_bytes = progress->held_bytes - offerer->batch_bytes + bytes;
	offerer->batch_blocks = blocks;
	offerer->batch_bytes = bytes;
	free(own);
}

/* A result has only the bytes that were copied, so they get the padding that the set averages. */
static uint64_t cost_of(const Kvy__ChainSet *chains, uint64_t bytes)
{
	uint64_t cost = 0;

	for (size_t i = 0; i < chains_count(chains); i++)
		cost += chains_cost(chains->sizes[i]);
	return bytes >= chains->bytes
	               ? cost
	               : (uint64_t)((double)cost * (double)bytes / (double)chains->bytes);
}

static void take_result(struct offerer *offerer, const Kvy__OfferResult *result)
{
	struct offer_progress *progress = &offerer->progress;
	const char *node = result->receiver ? result->receiver->node : "";

	count_held(offerer, result->held.data);
	progress->copied_bytes += result->bytes;
	if (*result->error)
		note_shortfall(offerer, result->error);
	if (!member_name_is_valid(node))
		return;
	receivers_note(offerer->round.receivers, result->receiver);
	receivers_charge(offerer->round.receivers, node,
	                 node_tenants_find(offerer->host->tenants, offerer->chains->tenant_id),
	                 cost_of(offerer->chains, result->bytes));
	if (result->bytes && !words_contain(progress->nodes.items, progress->nodes.count, node))
		words_add(&progress->nodes, xstrdup(node));
}

static void pass_batch(struct offerer *offerer)
{
	offerer->next++;
	offerer->batch_blocks = offerer->batch_bytes = 0;
}

static void on_result(void *context, void *data, size_t size)
{
	struct offerer *offerer = context;

	if (!offerer->result)
		offerer->result = message_unpack(&kvy__offer_result__descriptor, data, size);
	free(data);
}

static void on_unanswered(struct offerer *offerer, const char *why)
{
	end_offer(offerer);
	if (++offerer->unanswered < MAX_UNANSWERED) {
		timer_once(offerer->timer, RETRY_PAUSE);
		return;
	}
	offerer->progress.found_no_peer = true;
	finish(offerer, why);
}

static void on_ended(void *context, UNUSED enum stream_result ending, const char *error)
{
	struct offerer *offerer = context;
	const Kvy__OfferResult *result = offerer->result;
	struct error why;

	offerer->stream = NULL;
	if (!result || result->held.len != chains_count(offerer->chains)) {
		error_format(&why, "the frontend gave up: %s",
		             error && *error ? error : "its answer is malformed");
		on_unanswered(offerer, why.message);
		return;
	}
	offerer->unanswered = 0;
	take_result(offerer, result);
	if (result->outcome == KVY__OFFER_RESULT__OUTCOME__NO_PEER) {
		offerer->progress.found_no_peer = true;
		finish(offerer, NULL);
		return;
	}
	bool again = result->outcome == KVY__OFFER_RESULT__OUTCOME__INTERRUPTED;
	if (!again)
		pass_batch(offerer);
	end_offer(offerer);
	timer_once(offerer->timer, again ? RETRY_PAUSE : 0);
}

static void send_offer(struct offerer *offerer, const char *frontend)
{
	static const struct stream_handlers handlers = {.message = on_result, .ended = on_ended};
	const struct receivers *receivers = offerer->round.receivers;
	kvy_duration left = offerer->round.deadline - clock_now();
	Kvy__Offer offer = KVY__OFFER__INIT;

	if (!receivers_have_failures(receivers))
		left = MIN(left, FIRST_PATIENCE);
	offer.chains = offerer->chains;
	offer.reason = offerer->round.reason;
	offer.timeout_ms = (uint64_t)(MAX(left, 0) / MILLISECOND);
	offer.receivers = receivers->items;
	offer.n_receivers = receivers->count;
	snprintf(offerer->frontend, sizeof(offerer->frontend), "%s", frontend);
	offerer->stream = stream_open(offerer->host->bus, frontend, KVY__METHOD__METHOD_OFFER,
	                              &handlers, offerer);
	stream_share(offerer->stream, offer.chains->tenant_id.data, offer.chains->tenant_id.len);
	stream_send_message(offerer->stream, &offer);
	timer_once(offerer->timer, WATCH_PERIOD);
}

static void offer_next(struct offerer *offerer)
{
	const struct copy_host *host = offerer->host;
	const struct copy_batch *batch = &offerer->plan.batches[offerer->next];
	const struct chain_ends ends = {batch->owner, batch->layout, batch->keys, batch->count};
	const char *frontend = directory_client_pick_frontend(host->directory->client);

	if (!frontend) {
		offerer->progress.found_no_peer = true;
		finish(offerer, "no frontend can be reached");
		return;
	}
	offerer->chains = chain_set_build(host->store, block_events_index(host->directory->events),
	                                  &ends, NULL);
	if (offerer->chains) {
		send_offer(offerer, frontend);
		return;
	}
	pass_batch(offerer);
	timer_once(offerer->timer, 0);
}

static void advance(void *context)
{
	struct offerer *offerer = context;

	if (offerer->next == offerer->plan.count)
		finish(offerer, NULL);
	else if (clock_now() >= offerer->round.deadline)
		finish(offerer, "the time ran out");
	else if (!offerer->stream)
		offer_next(offerer);
	else if (!directory_client_hears(offerer->host->directory->client, offerer->frontend))
		on_unanswered(offerer, "no frontend can be reached");
	else
		timer_once(offerer->timer, WATCH_PERIOD);
}

static void survey(void *context)
{
	struct offerer *offerer = context;
	kvy_time start = clock_now();

	offerer->plan = copy_plan_survey(offerer->host->store, &offerer->round.survey);
	offerer->survey_time = clock_now() - start;
}

static void on_surveyed(void *context)
{
	struct offerer *offerer = context;

	offerer->progress.blocks = offerer->plan.blocks;
	offerer->progress.bytes = offerer->plan.bytes;
	offerer->progress.survey_time = offerer->survey_time;
	if (!offerer->closing)
		advance(offerer);
}

void offerer_start(struct offerer *offerer, const struct offer_round *round)
{
	words_finish(&offerer->progress.nodes);
	offerer->progress = (struct offer_progress){0};
	offerer->round = *round;
	offerer->busy = true;
	offerer->next = offerer->batch_blocks = offerer->batch_bytes = offerer->unanswered = 0;
	pool_submit(offerer->pool, survey, on_surveyed, offerer);
}

bool offerer_is_busy(const struct offerer *offerer)
{
	return offerer->busy;
}

void offerer_set_deadline(struct offerer *offerer, kvy_time deadline)
{
	offerer->round.deadline = deadline;
}

const struct offer_progress *offerer_progress(const struct offerer *offerer)
{
	return &offerer->progress;
}

struct offerer *offerer_create(const struct copy_host *host)
{
	struct offerer *offerer = xmalloc(sizeof(*offerer));

	*offerer = (struct offerer){.host = host,
	                            .pool = pool_create(host->loop, 1, 1),
	                            .timer = timer_new(host->loop, advance, offerer)};
	return offerer;
}

void offerer_destroy(struct offerer *offerer)
{
	if (!offerer)
		return;
	offerer->closing = true;
	pool_destroy(offerer->pool);
	end_offer(offerer);
	timer_free(offerer->timer);
	copy_plan_finish(&offerer->plan);
	words_finish(&offerer->progress.nodes);
	free(offerer);
}

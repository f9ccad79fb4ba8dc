#include "worker/copies/handover.h"
#include "base/log.h"
#include "base/message.h"
#include "base/units.h"
#include "worker/copies/offerer.h"
#include "worker/resp/value.h"

#include <inttypes.h>
#include <sys/param.h>
#include <utlist.h>

#define CHECK_PERIOD (20 * MILLISECOND)
#define REPORT_PERIOD (500 * MILLISECOND)
#define MAX_WATCHERS 64
/* The stop that follows a drain must not push out what the drain has handed over. */
#define RECEIVER_MEMORY (10 * MINUTE)

struct handover_watcher {
	struct handover *handover;
	struct stream *stream;
	struct handover_watcher *prev, *next;
};

struct handover {
	const struct copy_host *host;
	struct offerer *offerer;
	struct receivers receivers;
	struct timer *check;
	bool under_way;
	bool stale; /* the store may have blocks that the last round did not list */
	kvy_time deadline, reported, ended;
	struct offer_progress earlier; /* of the rounds that have ended */
	struct handover_watcher *watchers;
	/* A copy of a Redis value would come back after its key was overwritten or deleted. */
	struct digest values_layout;
};

/* A round finds again what the ones before it handed over, unless it is cut short. */
static Kvy__HandoverReport report_of(const struct handover *handover)
{
	const struct offer_progress *earlier = &handover->earlier;
	const struct offer_progress *round = offerer_progress(handover->offerer);
	bool has_begun = offerer_is_busy(handover->offerer) && round->blocks;
	Kvy__HandoverReport report = KVY__HANDOVER_REPORT__INIT;

	report.blocks = (has_begun ? round : earlier)->blocks;
	report.bytes = (has_begun ? round : earlier)->bytes;
	report.held_blocks = MAX(earlier->held_blocks, has_begun ? round->held_blocks : 0);
	report.held_bytes = MAX(earlier->held_bytes, has_begun ? round->held_bytes : 0);
	report.copied_bytes = earlier->copied_bytes + (has_begun ? round->copied_bytes : 0);
	report.nodes = earlier->nodes.items;
	report.n_nodes = earlier->nodes.count;
	if (!handover->under_way && report.held_blocks < report.blocks)
		report.shortfall = (char *)earlier->shortfall.message;
	return report;
}

static void on_watcher_gone(void *context, UNUSED enum stream_result result,
                            UNUSED const char *error)
{
	struct handover_watcher *watcher = context;

	DL_DELETE(watcher->handover->watchers, watcher);
	free(watcher);
}

static void tell_watchers(struct handover *handover)
{
	const Kvy__HandoverReport report = report_of(handover);
	struct handover_watcher *watcher, *next;

	handover->reported = clock_now();
	DL_FOREACH_SAFE (handover->watchers, watcher, next) {
		if (!handover->under_way || stream_backlog(watcher->stream) == 0)
			stream_send_message(watcher->stream, &report);
		if (handover->under_way)
			continue;
		stream_end(watcher->stream, NULL);
		on_watcher_gone(watcher, STREAM_DONE, NULL);
	}
}

static void log_result(const Kvy__HandoverReport *report, const char *shortfall)
{
	if (report->blocks)
		log_info("peers hold %" PRIu64 " of this node's %" PRIu64
		         " blocks, after it has handed over %s%s%s",
		         report->held_blocks, report->blocks,
		         format_size(report->copied_bytes).text,
		         *shortfall ? "; for the rest, " : "", shortfall);
}

static void end(struct handover *handover)
{
	handover->under_way = false;
	handover->ended = clock_now();
	timer_stop(handover->check);
	tell_watchers(handover);

	const Kvy__HandoverReport report = report_of(handover);
	log_result(&report, report.shortfall);
}

static void check(void *context);

static void on_round_ended(void *context)
{
	struct handover *handover = context;
	const struct offer_progress *round = offerer_progress(handover->offerer);
	struct offer_progress *earlier = &handover->earlier;

	earlier->blocks = round->blocks;
	earlier->bytes = round->bytes;
	earlier->held_blocks = MIN(MAX(earlier->held_blocks, round->held_blocks), round->blocks);
	earlier->held_bytes = MIN(MAX(earlier->held_bytes, round->held_bytes), round->bytes);
	earlier->copied_bytes += round->copied_bytes;
	earlier->shortfall = round->shortfall;
	for (size_t i = 0; i < round->nodes.count; i++)
		if (!words_contain(earlier->nodes.items, earlier->nodes.count,
		                   round->nodes.items[i]))
			words_add(&earlier->nodes, xstrdup(round->nodes.items[i]));
	check(handover);
}

static bool has_requests(const struct handover *handover)
{
	return bus_count_calls(handover->host->bus, KVY__METHOD__METHOD_INFER) > 0;
}

static void start_round(struct handover *handover)
{
	const struct offer_round round = {
		.reason = KVY__COPY_ORDER__REASON__HANDOVER,
		.survey = {.skipped_layout = &handover->values_layout,
	                   .max_bytes = UINT64_MAX,
	                   .min_batch_bytes = COPY_PLAN_MIN_BATCH_BYTES},
		.receivers = &handover->receivers,
		.deadline = handover->deadline,
		.done = on_round_ended,
		.context = handover,
	};

	handover->stale = has_requests(handover);
	offerer_start(handover->offerer, &round);
}

static void check(void *context)
{
	struct handover *handover = context;
	bool is_idle = !offerer_is_busy(handover->offerer);

	if (is_idle && (!handover->stale || clock_now() >= handover->deadline))
		end(handover);
	else if (is_idle && !has_requests(handover))
		start_round(handover);
	else if (clock_now() - handover->reported >= REPORT_PERIOD)
		tell_watchers(handover);
}

void handover_begin(struct handover *handover, kvy_time deadline)
{
	handover->deadline = deadline;
	if (handover->under_way) {
		handover->stale = true;
		offerer_set_deadline(handover->offerer, deadline);
		return;
	}
	if (clock_now() - handover->ended > RECEIVER_MEMORY)
		receivers_clear(&handover->receivers);
	for (size_t i = 0; i < handover->receivers.count; i++)
		handover->receivers.items[i]->failures = 0;
	words_finish(&handover->earlier.nodes);
	handover->earlier = (struct offer_progress){0};
	handover->under_way = true;
	handover->reported = clock_now();
	timer_every(handover->check, CHECK_PERIOD);
	start_round(handover);
}

bool handover_is_under_way(const struct handover *handover)
{
	return handover->under_way;
}

void handover_serve(struct handover *handover, struct stream *stream, const void *data, size_t size)
{
	static const struct stream_handlers handlers = {.ended = on_watcher_gone};
	Kvy__HandoverOrder *order = message_unpack(&kvy__handover_order__descriptor, data, size);
	struct handover_watcher *watcher;
	size_t count;

	DL_COUNT(handover->watchers, watcher, count);
	if (!order || count == MAX_WATCHERS) {
		stream_end(stream,
		           order ? "too many wait for its handover" : "the order is malformed");
		message_free(order);
		return;
	}
	kvy_time deadline = clock_after(clock_now(), duration_of_ms(order->timeout_ms));
	watcher = xmalloc(sizeof(*watcher));
	*watcher = (struct handover_watcher){handover, .stream = stream};
	DL_APPEND(handover->watchers, watcher);
	stream_accept(stream, &handlers, watcher);
	handover_begin(handover, deadline);
	message_free(order);
}

struct handover *handover_create(const struct copy_host *host)
{
	struct handover *handover = xmalloc(sizeof(*handover));

	*handover = (struct handover){.host = host,
	                              .offerer = offerer_create(host),
	                              .check = timer_new(host->loop, check, handover),
	                              .values_layout = value_scope("", "").layout};
	return handover;
}

void handover_destroy(struct handover *handover)
{
	if (!handover)
		return;
	if (handover->under_way) {
		const Kvy__HandoverReport report = report_of(handover);

		log_result(&report, report.held_blocks < report.blocks ? "the time ran out" : "");
	}
	offerer_destroy(handover->offerer);
	timer_free(handover->check);
	receivers_clear(&handover->receivers);
	words_finish(&handover->earlier.nodes);
	free(handover);
}

#include "frontend/observe/request_usage.h"
#include "base/log.h"
#include "frontend/control/rate_sync.h"
#include "frontend/control/request_queue.h"
#include "frontend/control/usage_store.h"
#include "frontend/observe/request_log.h"

#include <sys/param.h>

#define LATE_COUNT_WAIT (30 * SECOND) /* longer than a worker waits for its engine */

static void unlist(struct request_log *log)
{
	if (log->usage.ticket && log->monitor->usages)
		HASH_DEL(log->monitor->usages, &log->usage);
}

void request_usage_begin(struct request_log *log, const struct usage_attempt *attempt)
{
	struct request_usage *usage = &log->usage;

	unlist(log);
	*usage = (struct request_usage){
		.claim = usage->claim,
		.hour = usage->ticket ? usage->hour : usage_hour_of(clock_unix_ms() / 1000),
		.booked = usage->booked,
		.stage = USAGE_STARTED,
		.meter.usage.prompt = attempt->prompt,
		.most_cached = UINT64_MAX,
		.is_free = attempt->is_free,
		.expects_count = attempt->expects_count && !attempt->is_free,
		.ticket = ++log->monitor->last_ticket,
		.log = log,
	};
	HASH_ADD(hh, log->monitor->usages, ticket, sizeof(usage->ticket), usage);
}

void request_usage_take_head(struct request_usage *usage, const Kvy__InferHead *head)
{
	usage->stage = head->status / 100 == 2 ? USAGE_ANSWERED : USAGE_NONE;
	usage->meter.is_events = http_is_events(head->content_type);
	if (head->prefill)
		usage->meter.usage = (struct token_usage){.prompt = head->prefill->prompt_tokens,
		                                          .cached = head->prefill->cached_tokens};
}

bool request_usage_counts(const struct request_usage *usage)
{
	return usage->stage != USAGE_NONE && !usage->is_free;
}

struct token_usage request_usage_read(const struct request_usage *usage)
{
	return request_usage_counts(usage) ? token_meter_read(&usage->meter)
	                                   : (struct token_usage){0};
}

/* What was booked for an attempt that failed, or on an estimate, is corrected here. */
static void book(struct request_log *log)
{
	struct control *control = log->monitor->control;
	struct request_usage *usage = &log->usage;
	const struct token_usage tokens = request_usage_read(usage);
	const struct usage_counts *booked = &usage->booked;
	const struct usage_counts change = {
		request_usage_counts(usage) - booked->requests,
		(int64_t)tokens.prompt - booked->prompt_tokens,
		(int64_t)tokens.cached - booked->cached_tokens,
		(int64_t)tokens.completion - booked->completion_tokens,
	};
	const struct usage_entry entry = {usage->hour, log->tenant, log->key_name, log->model,
	                                  change};

	if (memcmp(&change, &(struct usage_counts){0}, sizeof(change)) == 0)
		return;
	if (usage_store_add(control->usage_store, &entry))
		usage_counts_add(&usage->booked, &change);
	else
		samples_add(&log->monitor->samples, METRIC_usage_dropped_total, NULL, 1);
	token_rates_use(&control->cluster.token_rates, &usage->claim,
	                tokens.prompt + tokens.completion, clock_now());
	rate_sync_changed(control->rate_sync);
}

static void count_in_metrics(const struct request_log *log, struct token_usage tokens)
{
	struct samples *samples = &log->monitor->samples;
	struct period *period = history_now(&log->monitor->history, clock_now());

	samples_add(samples, METRIC_prompt_tokens_total, LABELS(log->tenant, log->model),
	            (double)tokens.prompt);
	samples_add(samples, METRIC_cached_tokens_total, LABELS(log->tenant, log->model),
	            (double)tokens.cached);
	samples_add(samples, METRIC_completion_tokens_total, LABELS(log->tenant, log->model),
	            (double)tokens.completion);
	period->prompt_tokens += tokens.prompt;
	period->cached_tokens += tokens.cached;
	period->completion_tokens += tokens.completion;
}

static void report_late_count(const struct request_log *log, struct token_usage tokens)
{
	const struct log_field fields[] = {
		{"request_id", .text = log->id},
		{"prompt_tokens", .number = (int64_t)tokens.prompt},
		{"cached_tokens", .number = (int64_t)tokens.cached},
		{"completion_tokens", .number = (int64_t)tokens.completion},
		{0},
	};

	log_line(false, fields, "request counted");
}

static void settle(struct request_log *log)
{
	struct control *control = log->monitor->control;
	struct request_usage *usage = &log->usage;
	const struct token_usage tokens = request_usage_read(usage);

	book(log);
	if (request_usage_counts(usage))
		count_in_metrics(log, tokens);
	if (usage->has_late_count)
		report_late_count(log, tokens);
	else if (request_usage_counts(usage) && usage->stage == USAGE_ANSWERED)
		token_rates_learn(&usage->claim, tokens.prompt, tokens.completion);
	token_rates_release(&control->cluster.token_rates, &usage->claim);
	rate_sync_changed(control->rate_sync);
	unlist(log);
	free(log);
}

void request_usage_end(struct request_log *log)
{
	log->usage.ended = clock_now();
	if (!log->usage.expects_count || token_meter_is_exact(&log->usage.meter))
		settle(log);
}

static void adopt_count(struct request_log *log, const Kvy__LateCount *count)
{
	struct request_usage *usage = &log->usage;
	double charged = (double)token_usage_computed(token_meter_read(&usage->meter));
	struct token_usage tokens = {count->prompt_tokens,
	                             MIN(count->cached_tokens, usage->most_cached),
	                             count->completion_tokens};

	if (!tokens.completion && usage->prefilled.prompt > tokens.prompt)
		tokens = usage->prefilled;
	usage->stage = tokens.prompt ? USAGE_ANSWERED : USAGE_NONE;
	usage->meter = (struct token_meter){.usage = tokens};
	if (tokens.prompt)
		request_queues_charge(log->monitor->control->request_queues, log->model,
		                      log->tenant_id,
		                      (double)token_usage_computed(tokens) - charged);
}

void request_usages_take_late_count(void *context, const struct node *node,
                                    const Kvy__LateCount *count)
{
	const struct monitor *monitor = context;
	struct request_usage *usage;

	HASH_FIND(hh, monitor->usages, &count->ticket, sizeof(count->ticket), usage);
	if (!usage || !usage->expects_count || usage->log->node != node)
		return;
	usage->expects_count = false;
	usage->has_late_count = count->known;
	if (count->known)
		adopt_count(usage->log, count);
	if (usage->ended)
		settle(usage->log);
}

void request_usages_book(void *context)
{
	struct monitor *monitor = context;
	struct request_usage *usage, *next;

	HASH_ITER (hh, monitor->usages, usage, next) {
		if (usage->ended && clock_now() - usage->ended > LATE_COUNT_WAIT)
			settle(usage->log);
		else if (usage->stage == USAGE_ANSWERED)
			book(usage->log);
	}
}

void request_usages_finish(struct monitor *monitor)
{
	struct request_usage *usage, *next;

	TABLE_DRAIN (monitor->usages, usage, next)
		settle(usage->log);
}

#include "frontend/observe/request_log.h"
#include "base/log.h"

#include <inttypes.h>
#include <sys/param.h>

#define STATUS_CLIENT_LEFT 499 /* as nginx has it */

static void forget_reply(struct request_log *log)
{
	log->first_token = -1;
	log->remote = (struct phases){.times = {[PHASE_PULL] = -1, [PHASE_PREFILL] = -1}};
	log->usage.stage = USAGE_NONE;
}

void request_log_begin(struct monitor *monitor, struct http_request *request)
{
	struct request_log *log = xcalloc(1, sizeof(*log));
	const char *given = http_header(request, HEADER_REQUEST_ID);

	log->monitor = monitor;
	log->started = clock_now();
	forget_reply(log);
	if (given && strlen(given) <= MAX_REQUEST_ID && text_is_token(given))
		snprintf(log->id, sizeof(log->id), "%s", given);
	else
		snprintf(log->id, sizeof(log->id), "req-%016" PRIx64, random_u64());
	http_set_header(request, HEADER_REQUEST_ID, log->id);
	*http_tag(request) = log;
}

struct request_log *request_log_of(struct http_request *request)
{
	return *http_tag(request);
}

void request_log_infer(struct request_log *log, const Kvy__Tenant *tenant)
{
	log->infers = true;
	snprintf(log->tenant, sizeof(log->tenant), "%s", tenant ? tenant->name : "");
	if (tenant)
		memcpy(log->tenant_id, tenant->id.data, TENANT_ID_SIZE);
}

void request_log_name_key(struct request_log *log, const char *name)
{
	snprintf(log->key_name, sizeof(log->key_name), "%s", name);
}

void request_log_name_model(struct request_log *log, const Kvy__Model *model)
{
	snprintf(log->model, sizeof(log->model), "%s", model->spec->name);
}

void request_log_begin_attempt(struct request_log *log, const struct node *node,
                               const struct usage_attempt *attempt)
{
	log->node = node;
	log->prefill_node = NULL;
	log->sent = clock_now();
	request_usage_begin(log, attempt);
}

void request_log_stand_by(struct request_log *log)
{
	log->usage.stage = USAGE_NONE;
}

void request_log_admit(struct request_log *log)
{
	log->sent = clock_now();
	log->usage.stage = USAGE_STARTED;
}

/* A worker's words must not make series without bound. */
static const char *split_outcome(const char *failure)
{
	static const char *const known[] = {"late", "slow_link", "unreachable", "incomplete",
	                                    "no_space"};

	for (size_t i = 0; i < COUNT_OF(known); i++)
		if (strcmp(failure, known[i]) == 0)
			return known[i];
	return *failure ? "refused" : "done";
}

void request_log_take_split(struct request_log *log, const char *prefiller,
                            const Kvy__SplitResult *result)
{
	const char *outcome = split_outcome(result->failure);
	const struct log_field fields[] = {{"request_id", .text = log->id},
	                                   {"prefill_node", .text = prefiller},
	                                   {"received_tokens", .number = result->received_tokens},
	                                   {"cause", .text = outcome},
	                                   {0}};

	log->prefill_node = result->received_tokens ? prefiller : NULL;
	samples_add(&log->monitor->samples, METRIC_split_prefills_total,
	            LABELS(log->model, outcome), 1);
	if (*result->failure)
		log_line(true, fields, "the decoder goes on without its prefiller");
}

/* No time that a worker reports can be longer than the request. */
static kvy_duration reported_time(const struct request_log *log, uint64_t nanoseconds)
{
	kvy_duration elapsed = clock_now() - log->started;

	return (kvy_duration)MIN(nanoseconds, (uint64_t)elapsed);
}

void request_log_take_head(struct request_log *log, const Kvy__InferHead *head)
{
	const Kvy__Prefill *prefill = head->prefill;
	struct phases *remote = &log->remote;

	request_usage_take_head(&log->usage, head);
	remote->times[PHASE_QUEUE] = reported_time(log, head->queue_ns);
	if (!prefill)
		return;
	kvy_duration age = reported_time(log, prefill->age_ns);

	log->first_token = clock_now() - log->started - age;
	if (!prefill->prefill_ns)
		return;
	remote->times[PHASE_QUEUE] += reported_time(log, prefill->queue_ns);
	remote->times[PHASE_PULL] = reported_time(log, prefill->pull_ns);
	remote->times[PHASE_PREFILL] = reported_time(log, prefill->prefill_ns);
	if (text_is_token(prefill->cache))
		snprintf(remote->cache, sizeof(remote->cache), "%s", prefill->cache);
}

void request_log_take_piece(struct request_log *log, const char *data, size_t size)
{
	kvy_duration *times = log->remote.times;

	if (log->usage.meter.is_events && log->first_token < 0) {
		kvy_time now = clock_now();

		log->first_token = now - log->started;
		times[PHASE_PREFILL] = MAX(now - log->sent - times[PHASE_QUEUE], 0);
	}
	token_meter_add(&log->usage.meter, data, size);
}

void request_log_finish_attempt(struct request_log *log)
{
	log->usage.expects_count = false;
}

void request_log_fail_attempt(struct request_log *log, const char *message, bool is_last)
{
	const struct log_field fields[] = {{"request_id", .text = log->id}, {0}};

	log->usage.expects_count = false;
	if (!is_last)
		forget_reply(log);
	samples_add(&log->monitor->samples, METRIC_request_retries_total, NULL, 1);
	log_line(true, fields, "%s", message);
}

void request_log_fail_late(struct request_log *log, unsigned status)
{
	log->late_status = status;
}

static struct phases phases_of(const struct request_log *log)
{
	struct phases phases = log->remote;

	phases.times[PHASE_QUEUE] += log->queued;
	phases.times[PHASE_LOAD] = log->load_wait;
	if (!*phases.cache && request_usage_read(&log->usage).cached > 0)
		snprintf(phases.cache, sizeof(phases.cache), "engine");
	return phases;
}

void request_log_set_timing(struct http_request *request)
{
	const struct phases phases = phases_of(request_log_of(request));
	char *value = phases_header(&phases);

	http_set_header(request, "Server-Timing", value);
	free(value);
}

static void count_first_token(const struct request_log *log, struct period *period)
{
	struct samples *samples = &log->monitor->samples;
	const struct phases phases = phases_of(log);

	samples_observe(samples, METRIC_time_to_first_token_seconds, LABELS(log->model),
	                (double)log->first_token / SECOND);
	period_add_first_token(period, log->first_token);
	for (enum phase phase = 0; phase < PHASES; phase++) {
		kvy_duration time = MAX(phases.times[phase], 0);

		samples_add(samples, METRIC_first_token_phase_seconds_total,
		            LABELS(log->model, phase_names[phase]), (double)time / SECOND);
		period->phase_times[phase] += (double)time;
	}
}

static void count(const struct request_log *log, unsigned status, kvy_time now)
{
	struct monitor *monitor = log->monitor;
	struct samples *samples = &monitor->samples;
	struct period *period = history_now(&monitor->history, now);
	char code[12];

	snprintf(code, sizeof(code), "%u", status);
	samples_add(samples, METRIC_requests_total, LABELS(log->tenant, log->model, code), 1);
	period->requests++;
	period->failures += status >= 500;
	if (status / 100 == 2)
		samples_observe(samples, METRIC_request_duration_seconds, LABELS(log->model),
		                (double)(now - log->started) / SECOND);
	if (log->first_token >= 0)
		count_first_token(log, period);
}

static int64_t milliseconds(kvy_duration time)
{
	return time < 0 ? -1 : time / MILLISECOND;
}

static void report(const struct request_log *log, unsigned status, kvy_time now)
{
	const struct phases phases = phases_of(log);
	const struct token_usage tokens = request_usage_read(&log->usage);
	bool counts = request_usage_counts(&log->usage);
	const struct log_field fields[] = {
		{"request_id", .text = log->id},
		{"status", .number = status},
		{"tenant", .text = log->tenant},
		{"model", .text = log->model},
		{"node", .text = log->node ? log->node->name : ""},
		{"duration_ms", .number = (now - log->started) / MILLISECOND},
		{"first_token_ms", .number = milliseconds(log->first_token)},
		{"prompt_tokens", .number = counts ? (int64_t)tokens.prompt : -1},
		{"cached_tokens", .number = counts ? (int64_t)tokens.cached : -1},
		{"completion_tokens", .number = counts ? (int64_t)tokens.completion : -1},
		{"count",
	         .text = counts && !token_meter_is_exact(&log->usage.meter) ? "estimate" : ""},
		{"queue_ms", .number = milliseconds(phases.times[PHASE_QUEUE])},
		{"load_ms", .number = milliseconds(phases.times[PHASE_LOAD])},
		{"pull_ms", .number = milliseconds(phases.times[PHASE_PULL])},
		{"prefill_ms", .number = milliseconds(phases.times[PHASE_PREFILL])},
		{"cache", .text = phases.cache},
		{"prefill_node", .text = log->prefill_node ? log->prefill_node : ""},
		{"key_name", .text = log->key_name},
		{0},
	};

	log_line(status >= 500, fields, "request ended");
}

void request_log_end(struct http_request *request)
{
	struct request_log *log = request_log_of(request);
	unsigned status = log->late_status ? log->late_status : http_final_status(request);
	kvy_time now = clock_now();

	if (log->infers) {
		count(log, status ? status : STATUS_CLIENT_LEFT, now);
		report(log, status ? status : STATUS_CLIENT_LEFT, now);
	}
	request_usage_end(log);
}

#include "frontend/observe/request_log.h"
#include "base/log.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/param.h>

#define STATUS_CLIENT_LEFT 499 /* as nginx has it */

static void forget_reply(struct request_log *log)
{
	log->first_token = log->prompt_tokens = log->cached_tokens = -1;
	log->tail_size = 0;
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
}

void request_log_name_key(struct request_log *log, const char *name)
{
	snprintf(log->key_name, sizeof(log->key_name), "%s", name);
}

void request_log_name_model(struct request_log *log, const Kvy__Model *model)
{
	snprintf(log->model, sizeof(log->model), "%s", model->spec->name);
}

void request_log_take_head(struct request_log *log, const struct node *node,
                           const Kvy__InferHead *head)
{
	const Kvy__Prefill *prefill = head->prefill;

	log->node = node;
	log->sends_events = http_is_events(head->content_type);
	if (!prefill)
		return;
	kvy_duration elapsed = clock_now() - log->started;
	log->first_token = elapsed - (kvy_duration)MIN(prefill->age_ns, (uint64_t)elapsed);
	log->prompt_tokens = prefill->prompt_tokens;
	log->cached_tokens = prefill->cached_tokens;
}

void request_log_take_piece(struct request_log *log, const char *data, size_t size)
{
	if (log->prompt_tokens >= 0)
		return;
	if (log->sends_events && log->first_token < 0)
		log->first_token = clock_now() - log->started;
	size_t taken = MIN(size, REQUEST_LOG_TAIL);
	size_t kept = MIN(log->tail_size, REQUEST_LOG_TAIL - taken);
	memmove(log->tail, log->tail + log->tail_size - kept, kept);
	memcpy(log->tail + kept, data + size - taken, taken);
	log->tail_size = kept + taken;
}

void request_log_fail_attempt(struct request_log *log, const char *message, bool is_last)
{
	const struct log_field fields[] = {{"request_id", .text = log->id}, {0}};

	if (!is_last)
		forget_reply(log);
	samples_add(&log->monitor->samples, METRIC_request_retries_total, NULL, 1);
	log_line(true, fields, "%s", message);
}

void request_log_fail_late(struct request_log *log, unsigned status)
{
	log->late_status = status;
}

/* The last number of a JSON member, or -1. In generated text its quotes would be escaped. */
static int64_t last_number(const char *text, const char *member)
{
	int64_t number = -1;

	while ((text = strstr(text, member))) {
		text += strlen(member);
		text += strspn(text, " ");
		if (isdigit((unsigned char)*text))
			number = (int64_t)MIN(strtoull(text, NULL, 10), UINT32_MAX);
	}
	return number;
}

static void read_usage(struct request_log *log)
{
	log->tail[log->tail_size] = '\0';
	log->prompt_tokens = last_number(log->tail, "\"prompt_tokens\":");
	log->cached_tokens = last_number(log->tail, "\"cached_tokens\":");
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
	if (log->first_token >= 0) {
		samples_observe(samples, METRIC_time_to_first_token_seconds, LABELS(log->model),
		                (double)log->first_token / SECOND);
		period_add_first_token(period, log->first_token);
	}
	if (log->prompt_tokens < 0)
		return;
	int64_t cached = MIN(MAX(log->cached_tokens, 0), log->prompt_tokens);
	samples_add(samples, METRIC_prompt_tokens_total, LABELS(log->tenant, log->model),
	            (double)log->prompt_tokens);
	samples_add(samples, METRIC_cached_tokens_total, LABELS(log->tenant, log->model),
	            (double)cached);
	period->prompt_tokens += log->prompt_tokens;
	period->cached_tokens += cached;
}

static void report(const struct request_log *log, unsigned status, kvy_time now)
{
	const struct log_field fields[] = {
		{"request_id", .text = log->id},
		{"status", .number = status},
		{"tenant", .text = log->tenant},
		{"model", .text = log->model},
		{"node", .text = log->node ? log->node->name : ""},
		{"duration_ms", .number = (now - log->started) / MILLISECOND},
		{"first_token_ms",
	         .number = log->first_token < 0 ? -1 : log->first_token / MILLISECOND},
		{"prompt_tokens", .number = log->prompt_tokens},
		{"cached_tokens", .number = log->cached_tokens},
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
		if (log->prompt_tokens < 0)
			read_usage(log);
		count(log, status ? status : STATUS_CLIENT_LEFT, now);
		report(log, status ? status : STATUS_CLIENT_LEFT, now);
	}
	free(log);
}

#include "frontend/observe/request_log.h"
#include "base/log.h"
#include "frontend/observe/monitor.h"

#include <ctype.h>
#include <inttypes.h>
#include <sys/param.h>

#define STATUS_CLIENT_LEFT 499 /* as nginx has it */
#define STATUS_BROKEN 502

static void forget_reply(struct visit *visit)
{
	visit->first_token = visit->prompt_tokens = visit->cached_tokens = -1;
	visit->tail_size = 0;
}

void visit_begin(struct frontend *frontend, struct http_request *request)
{
	struct visit *visit = xcalloc(1, sizeof(*visit));
	const char *given = http_header(request, HEADER_REQUEST_ID);

	visit->frontend = frontend;
	visit->started = clock_now();
	forget_reply(visit);
	if (given && strlen(given) <= MAX_REQUEST_ID && text_is_token(given))
		snprintf(visit->id, sizeof(visit->id), "%s", given);
	else
		snprintf(visit->id, sizeof(visit->id), "req-%016" PRIx64, random_u64());
	http_set_header(request, HEADER_REQUEST_ID, visit->id);
	*http_tag(request) = visit;
}

struct visit *visit_of(struct http_request *request)
{
	return *http_tag(request);
}

void visit_infer(struct visit *visit, const Kvy__Tenant *tenant)
{
	visit->infers = true;
	snprintf(visit->tenant, sizeof(visit->tenant), "%s", tenant ? tenant->name : "");
}

void visit_name_model(struct visit *visit, const Kvy__Model *model)
{
	snprintf(visit->model, sizeof(visit->model), "%s", model->spec->name);
}

void visit_take_head(struct visit *visit, const struct node *node, const Kvy__InferHead *head)
{
	const Kvy__Prefill *prefill = head->prefill;

	visit->node = node;
	visit->sends_events = http_is_events(head->content_type);
	if (!prefill)
		return;
	kvy_duration elapsed = clock_now() - visit->started;
	visit->first_token = elapsed - (kvy_duration)MIN(prefill->age_ns, (uint64_t)elapsed);
	visit->prompt_tokens = prefill->prompt_tokens;
	visit->cached_tokens = prefill->cached_tokens;
}

void visit_take_piece(struct visit *visit, const char *data, size_t size)
{
	if (visit->prompt_tokens >= 0)
		return;
	if (visit->sends_events && visit->first_token < 0)
		visit->first_token = clock_now() - visit->started;
	size_t taken = MIN(size, VISIT_TAIL);
	size_t kept = MIN(visit->tail_size, VISIT_TAIL - taken);
	memmove(visit->tail, visit->tail + visit->tail_size - kept, kept);
	memcpy(visit->tail + kept, data + size - taken, taken);
	visit->tail_size = kept + taken;
}

void visit_fail_attempt(struct visit *visit, const char *message, bool broken)
{
	const struct log_field fields[] = {{"request_id", .text = visit->id}, {0}};

	visit->broken = broken;
	if (!broken)
		forget_reply(visit);
	samples_add(&visit->frontend->monitor->samples, METRIC_request_retries_total, NULL, 1);
	log_line(true, fields, "%s", message);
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

static void read_usage(struct visit *visit)
{
	visit->tail[visit->tail_size] = '\0';
	visit->prompt_tokens = last_number(visit->tail, "\"prompt_tokens\":");
	visit->cached_tokens = last_number(visit->tail, "\"cached_tokens\":");
}

static void count(const struct visit *visit, unsigned status, kvy_time now)
{
	struct monitor *monitor = visit->frontend->monitor;
	struct samples *samples = &monitor->samples;
	struct period *period = history_now(&monitor->history, now);
	char code[12];

	snprintf(code, sizeof(code), "%u", status);
	samples_add(samples, METRIC_requests_total, LABELS(visit->tenant, visit->model, code), 1);
	period->requests++;
	period->failures += status >= 500;
	if (status / 100 == 2)
		samples_observe(samples, METRIC_request_duration_seconds, LABELS(visit->model),
		                (double)(now - visit->started) / SECOND);
	if (visit->first_token >= 0) {
		samples_observe(samples, METRIC_time_to_first_token_seconds, LABELS(visit->model),
		                (double)visit->first_token / SECOND);
		period_add_first_token(period, visit->first_token);
	}
	if (visit->prompt_tokens < 0)
		return;
	int64_t cached = MIN(MAX(visit->cached_tokens, 0), visit->prompt_tokens);
	samples_add(samples, METRIC_prompt_tokens_total, LABELS(visit->tenant, visit->model),
	            (double)visit->prompt_tokens);
	samples_add(samples, METRIC_cached_tokens_total, LABELS(visit->tenant, visit->model),
	            (double)cached);
	period->prompt_tokens += visit->prompt_tokens;
	period->cached_tokens += cached;
}

static void report(const struct visit *visit, unsigned status, kvy_time now)
{
	const struct log_field fields[] = {
		{"request_id", .text = visit->id},
		{"status", .number = status},
		{"tenant", .text = visit->tenant},
		{"model", .text = visit->model},
		{"node", .text = visit->node ? visit->node->name : ""},
		{"duration_ms", .number = (now - visit->started) / MILLISECOND},
		{"first_token_ms",
	         .number = visit->first_token < 0 ? -1 : visit->first_token / MILLISECOND},
		{"prompt_tokens", .number = visit->prompt_tokens},
		{"cached_tokens", .number = visit->cached_tokens},
		{0},
	};

	log_line(status >= 500, fields, "request ended");
}

void visit_end(struct http_request *request)
{
	struct visit *visit = visit_of(request);
	unsigned status = visit->broken ? STATUS_BROKEN : http_final_status(request);
	kvy_time now = clock_now();

	if (visit->infers) {
		if (visit->prompt_tokens < 0)
			read_usage(visit);
		count(visit, status ? status : STATUS_CLIENT_LEFT, now);
		report(visit, status ? status : STATUS_CLIENT_LEFT, now);
	}
	free(visit);
}

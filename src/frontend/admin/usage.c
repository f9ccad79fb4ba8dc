/* `kvyard usage`: the sums of what all frontends have stored. */
#include "base/date.h"
#include "base/text.h"
#include "base/units.h"
#include "frontend/admin/admin.h"
#include "frontend/control/usage_store.h"

#include <time.h>

#define QUIET_TIME (5 * SECOND) /* after which the client gets signs of life */
#define SECONDS_A_DAY (24 * (int64_t)SECONDS_AN_HOUR)

struct usage_call {
	struct usage_query query;
	json_t *rows;
};

/* Trimmed, for the caller to free. NULL when it is absent or empty. */
static char *read_parameter(const struct operation *operation, const char *name)
{
	const char *given = http_query(operation->request, name);
	char *text = text_trimmed_copy(given ? given : "");

	if (*text)
		return text;
	free(text);
	return NULL;
}

/* "2026-11" stands for that month's first day. */
static bool parse_month(const char *text, int64_t *time)
{
	struct tm start = {.tm_mday = 1};
	const char *rest = strptime(text, "%Y-%m", &start);

	if (!rest || *rest || start.tm_year < 70)
		return false;
	*time = timegm(&start);
	return true;
}

static bool parse_past(char *text, int64_t now, int64_t *time, struct error *error)
{
	char *ago = strcasestr(text, " ago");
	kvy_duration age;

	if (ago && !ago[strlen(" ago")])
		*ago = '\0';
	if (parse_loose_duration(text + (*text == '-'), &age))
		*time = now - age / SECOND;
	else if (strcasecmp(text, "now") == 0)
		*time = now;
	else if (strcasecmp(text, "today") == 0)
		*time = now - now % SECONDS_A_DAY;
	else if (strcasecmp(text, "yesterday") == 0)
		*time = now - now % SECONDS_A_DAY - SECONDS_A_DAY;
	else
		return parse_month(text, time) || parse_date(text, time, error);
	return true;
}

static bool read_time(const struct operation *operation, const char *name, int64_t *time,
                      struct error *error)
{
	char *text = read_parameter(operation, name);
	bool valid = !text || parse_past(text, clock_unix_ms() / 1000, time, error) ||
	             fail_within(error, "--%s takes a duration such as 24h or 7d, or a date", name);

	free(text);
	return valid;
}

static bool read_grouping(const struct operation *operation, struct usage_question *question,
                          struct error *error)
{
	char *text = read_parameter(operation, "by"), *rest = text;
	bool valid = true;

	for (const char *word; valid && (word = strsep(&rest, ", "));) {
		if (strcasecmp(word, "key") == 0)
			question->by_key = true;
		else if (strcasecmp(word, "hour") == 0)
			question->by_hour = true;
		else if (*word && strcasecmp(word, "tenant") != 0 && strcasecmp(word, "model") != 0)
			valid = fail(error, "--by takes key, hour or both, not '%.40s'", word);
	}
	free(text);
	return valid;
}

static bool read_question(const struct operation *operation, struct usage_question *question,
                          struct error *error)
{
	*question = (struct usage_question){
		.until = INT64_MAX,
		.tenant = read_parameter(operation, "tenant"),
		.key = read_parameter(operation, "key"),
		.model = read_parameter(operation, "model"),
	};
	if (!read_time(operation, "since", &question->since, error) ||
	    !read_time(operation, "until", &question->until, error) ||
	    !read_grouping(operation, question, error))
		return false;
	return question->since < question->until ||
	       fail(error, "--until, %s, is not after --since, %s",
	            format_date(question->until).text, format_date(question->since).text);
}

static json_t *describe(const struct usage_question *question, const struct usage_entry *entry)
{
	const struct usage_counts *counts = &entry->counts;

	return json_pack("{s:o*,s:o,s:o*,s:o,s:I,s:I,s:I,s:I}", "hour",
	                 question->by_hour ? json_string(format_date(entry->hour).text) : NULL,
	                 "tenant", json_lossy_text(entry->tenant), "key",
	                 question->by_key ? json_lossy_text(entry->key) : NULL, "model",
	                 json_lossy_text(entry->model), "requests", (json_int_t)counts->requests,
	                 "prompt_tokens", (json_int_t)counts->prompt_tokens, "cached_tokens",
	                 (json_int_t)counts->cached_tokens, "completion_tokens",
	                 (json_int_t)counts->completion_tokens);
}

static void make_rows(void *context)
{
	const struct operation *operation = context;
	struct usage_call *call = operation->state;
	const struct usage_report *report = &call->query.report;

	call->rows = json_array();
	for (const struct usage_sum *sum = report->sums; sum; sum = sum->hh.next)
		json_array_append_new(call->rows, describe(&report->question, &sum->entry));
}

static void on_answered(void *context)
{
	struct operation *operation = context;
	const struct usage_call *call = operation->state;

	if (!operation_resume(operation))
		return;
	if (call->query.failed) {
		operation_fail(operation, call->query.report.overflows ? 400 : 503,
		               "cannot report the usage: %s", call->query.error.message);
		return;
	}
	json_decref(operation->result);
	operation->result = json_incref(call->rows);
	operation_succeed(operation);
}

static void keep_client_waiting(struct operation *operation)
{
	if (clock_now() - operation->started > QUIET_TIME)
		operation_report(operation, json_object());
}

static void cancel(struct operation *operation)
{
	struct usage_call *call = operation->state;

	call->query.cancelled = true;
}

static void release(struct operation *operation)
{
	struct usage_call *call = operation->state;

	usage_report_finish(&call->query.report);
	json_decref(call->rows);
}

void admin_report_usage(struct operation *operation)
{
	struct usage_call *call = operation->state = xcalloc(1, sizeof(*call));
	struct usage_query *query = &call->query;
	struct error error;

	operation->release = release;
	operation->cancel = cancel;
	query->prepare = make_rows;
	query->done = on_answered;
	query->context = operation;
	if (!read_question(operation, &query->report.question, &error)) {
		operation_fail(operation, 400, "%s", error.message);
	} else if (!usage_store_query(operation->control->usage_store, query)) {
		operation_fail(operation, 503, "too many reports of usage are waiting; try again");
	} else {
		operation_hold(operation);
		operation_poll(operation, keep_client_waiting);
	}
}

/* The stored usage has each answered request exactly once, but for what a frontend may lose. */
#include "base/message.h"
#include "check/internal.h"
#include "fake/usage_stream.h"

#include "usage.pb-c.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#define MOST_LOST (10 * SECOND)
/* Above what a frontend estimates for any request here that an engine has not counted. */
#define MOST_ESTIMATED_PROMPT 200
#define MOST_ESTIMATED_COMPLETION 100

enum {
	REQUESTS,
	PROMPT,
	CACHED,
	COMPLETION,
	COUNTS
};

static const char *const count_names[COUNTS] = {"requests", "prompt tokens", "cached tokens",
                                                "completion tokens"};

static int64_t least[TENANTS][MODELS][COUNTS], most[TENANTS][MODELS][COUNTS];
/* Of each frontend's present run. */
static struct answer {
	kvy_time time;
	size_t tenant, model;
	struct engine_work work;
} * answers[HOSTS];
static size_t answer_counts[HOSTS];
static kvy_time last_paused[HOSTS];

static void add(int64_t sums[COUNTS], const struct engine_work *work)
{
	sums[REQUESTS]++;
	sums[PROMPT] += work->prompt_tokens;
	sums[CACHED] += work->cached_tokens;
	sums[COMPLETION] += work->pieces;
}

void check_request_billable(const struct sim_request *request, bool answered)
{
	const struct request_spec *spec = &request->spec;
	struct engine_work work = spec->work;
	size_t host = spec->host->number;

	if (answered) {
		answers[host] =
			xreallocarray(answers[host], answer_counts[host] + 1, sizeof(**answers));
		answers[host][answer_counts[host]++] =
			(struct answer){sim_now(), spec->tenant, spec->model, work};
	} else {
		work.prompt_tokens = MAX(work.prompt_tokens, MOST_ESTIMATED_PROMPT);
		work.cached_tokens = work.prompt_tokens;
		work.pieces = MOST_ESTIMATED_COMPLETION;
	}
	add(most[spec->tenant][spec->model], &work);
}

void usage_step(void)
{
	for (size_t i = 0; i < FRONTENDS; i++)
		if (frontend_host(i)->paused)
			last_paused[frontend_host(i)->number] = sim_now();
}

void usage_note_ended(const struct sim_host *host, bool crashed)
{
	kvy_time troubled = MAX(usage_stream_last_trouble(host), last_paused[host->number]);
	bool has_stored_all = !crashed && usage_stream_last_trouble(host) < sim_now();

	for (size_t i = 0; i < answer_counts[host->number]; i++) {
		const struct answer *answer = &answers[host->number][i];

		if (has_stored_all || sim_now() - MAX(answer->time, troubled) > MOST_LOST)
			add(least[answer->tenant][answer->model], &answer->work);
	}
	answer_counts[host->number] = 0;
}

static size_t tenant_number(const char *name)
{
	for (size_t i = 0; i < TENANTS; i++)
		if (strcmp(tenant_names[i], name) == 0)
			return i;
	check_fail("usage", "a row is of the tenant '%s'", name);
}

static void add_page(int64_t sums[TENANTS][MODELS][COUNTS], const struct stored_page *stored)
{
	Kvy__UsagePage *page =
		message_unpack(&kvy__usage_page__descriptor, stored->data + 1, stored->size - 1);

	for (size_t i = 0; i < page->n_rows; i++) {
		const Kvy__UsageRow *row = page->rows[i];
		int64_t *sum = sums[tenant_number(row->tenant)][model_number(row->model)];

		sum[REQUESTS] += row->requests;
		sum[PROMPT] += row->prompt_tokens;
		sum[CACHED] += row->cached_tokens;
		sum[COMPLETION] += row->completion_tokens;
	}
	message_free(page);
}

void check_usage(void)
{
	int64_t sums[TENANTS][MODELS][COUNTS] = {0};

	for (const struct stored_page *page = usage_stream_pages(); page; page = page->next)
		add_page(sums, page);
	for (size_t row = 0; row < (size_t)TENANTS * MODELS; row++) {
		size_t tenant = row / MODELS, model = row % MODELS;

		for (size_t i = 0; i < COUNTS; i++)
			if (sums[tenant][model][i] < least[tenant][model][i] ||
			    sums[tenant][model][i] > most[tenant][model][i])
				check_fail("usage",
				           "%s is billed %" PRId64 " %s of %s, and not %" PRId64
				           " to %" PRId64,
				           tenant_names[tenant], sums[tenant][model][i],
				           count_names[i], models[model].name,
				           least[tenant][model][i], most[tenant][model][i]);
	}
}

#include "frontend/state/usage_report.h"

#include <strings.h>

struct counted_page {
	UT_hash_handle hh;
	char name[];
};

static bool matches(const char *wanted, const char *name)
{
	return !wanted || strcasecmp(wanted, name) == 0;
}

static bool is_asked_for(const struct usage_question *question, const struct usage_entry *entry)
{
	return entry->hour > question->since - SECONDS_AN_HOUR && entry->hour < question->until &&
	       matches(question->tenant, entry->tenant) && matches(question->key, entry->key) &&
	       matches(question->model, entry->model);
}

static void add_entry(void *context, const struct usage_entry *entry)
{
	struct usage_report *report = context;
	const struct usage_question *question = &report->question;
	const struct usage_entry group = {question->by_hour ? entry->hour : 0, entry->tenant,
	                                  question->by_key ? entry->key : "",
	                                  .model = entry->model};
	struct usage_sum *sum;
	size_t size;

	if (!is_asked_for(question, entry))
		return;
	char *id = usage_entry_id(&group, &size);
	HASH_FIND(hh, report->sums, id, size, sum);
	if (sum) {
		free(id);
	} else {
		sum = xmalloc(sizeof(*sum));
		*sum = (struct usage_sum){id, .entry = usage_entry_of(id)};
		HASH_ADD_KEYPTR(hh, report->sums, id, size, sum);
	}
	usage_counts_add(&sum->entry.counts, &entry->counts);
}

bool usage_report_add_page(struct usage_report *report, const char *name, const uint8_t *data,
                           size_t size, struct error *error)
{
	struct counted_page *page;

	HASH_FIND_STR(report->pages, name, page);
	if (page)
		return true;
	page = xmalloc(sizeof(*page) + strlen(name) + 1);
	memcpy(page->name, name, strlen(name) + 1);
	HASH_ADD_STR(report->pages, name, page);
	if (!ledger_read_page(data, size, add_entry, report))
		return fail(error,
		            "the page %.100s of usage is damaged, or from a later kvyard than this "
		            "frontend's",
		            name);
	report->overflows = HASH_COUNT(report->sums) > USAGE_REPORT_MAX_ROWS;
	return !report->overflows ||
	       fail(error,
	            "that would be more than %d rows; ask for a shorter time, or for one tenant or "
	            "model",
	            USAGE_REPORT_MAX_ROWS);
}

static int compare(const struct usage_sum *first, const struct usage_sum *second)
{
	const struct usage_entry *a = &first->entry, *b = &second->entry;
	int order = (a->hour > b->hour) - (a->hour < b->hour);

	order = order ? order : strcasecmp(a->tenant, b->tenant);
	order = order ? order : strcasecmp(a->model, b->model);
	return order ? order : strcasecmp(a->key, b->key);
}

static void free_sum(struct usage_sum *sum)
{
	free(sum->id);
	free(sum);
}

void usage_report_sort(struct usage_report *report)
{
	static const struct usage_counts nothing;
	struct usage_sum *sum, *next;

	TABLE_DRAIN (report->sums, sum, next) {
		size_t id_size = sum->hh.keylen;

		if (memcmp(&sum->entry.counts, &nothing, sizeof(nothing)) == 0)
			free_sum(sum);
		else
			HASH_ADD_KEYPTR(hh, report->sums, sum->id, id_size, sum);
	}
	HASH_SORT(report->sums, compare);
}

void usage_report_finish(struct usage_report *report)
{
	struct counted_page *page, *next_page;
	struct usage_sum *sum, *next;

	TABLE_DRAIN (report->sums, sum, next)
		free_sum(sum);
	TABLE_DRAIN (report->pages, page, next_page)
		free(page);
	free(report->question.tenant);
	free(report->question.key);
	free(report->question.model);
}

#include "frontend/api/usage_filter.h"
#include "frontend/observe/phases.h"
#include "frontend/policy/token_estimate.h"
#include "frontend/state/usage_report.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <stdio.h>

#define NOON 1798632000 /* the start of an hour */
#define ONE_PM (NOON + SECONDS_AN_HOUR)

static struct ledger ledger;
static struct usage_report report = {.question.until = INT64_MAX};

static void finish(void)
{
	ledger_finish(&ledger);
	usage_report_finish(&report);
}

TestSuite(ledger, .fini = finish);

static void add(int64_t hour, const char *tenant, const char *key, int64_t tokens)
{
	const struct usage_entry entry = {hour, tenant, key, "m", {1, tokens, 0, 2 * tokens}};

	cr_assert(ledger_add(&ledger, &entry, 0));
}

/* Stores what has changed, into the report. */
static size_t store(void)
{
	struct ledger_copies copies = ledger_copy_unstored(&ledger);
	size_t count = copies.count;
	struct error error;
	char name[24];

	for (const struct ledger_copy *copy = copies.items; copy < copies.items + count; copy++) {
		snprintf(name, sizeof(name), "%" PRIu64, copy->number);
		cr_assert_leq(copy->size, LEDGER_PAGE_BYTES);
		cr_assert(usage_report_add_page(&report, name, copy->data, copy->size, &error));
		ledger_note_stored(&ledger, copy);
	}
	ledger_copies_finish(&copies);
	return count;
}

static const char *rows(void)
{
	static char text[256];
	char *end = text;

	*end = '\0';
	usage_report_sort(&report);
	for (const struct usage_sum *sum = report.sums; sum; sum = sum->hh.next)
		end += sprintf(end, "%s/%s %" PRId64 " %" PRId64 ";", sum->entry.tenant,
		               sum->entry.key, sum->entry.counts.requests,
		               sum->entry.counts.prompt_tokens);
	return text;
}

Test(ledger, sums_keys_and_hours_unless_it_is_asked_to_split_them)
{
	add(NOON, "b", "x", 1);
	add(ONE_PM, "b", "y", 10);
	add(NOON, "A", "x", 100);
	store();
	cr_expect_str_eq(rows(), "A/ 1 100;b/ 2 11;");
}

Test(ledger, takes_each_hour_that_overlaps_the_question)
{
	report.question = (struct usage_question){NOON + 1, ONE_PM + SECONDS_AN_HOUR,
	                                          xstrdup("ACME"), .by_key = true, .by_hour = true};
	for (int64_t hours = -1; hours < 3; hours++)
		add(NOON + hours * SECONDS_AN_HOUR, "acme", "k", 5 + hours);
	add(NOON, "other", "k", 1);
	store();
	cr_expect_str_eq(rows(), "acme/k 1 5;acme/k 1 6;");
}

Test(ledger, a_page_that_is_stored_twice_counts_once)
{
	add(NOON, "a", "", 7);
	struct ledger_copies unconfirmed = ledger_copy_unstored(&ledger);

	cr_assert(usage_report_add_page(&report, "1", unconfirmed.items->data,
	                                unconfirmed.items->size, &(struct error){0}));
	ledger_copies_finish(&unconfirmed);
	cr_expect_eq(store(), 1);
	cr_expect_str_eq(rows(), "a/ 1 7;");
}

Test(ledger, a_change_during_a_write_is_written_again)
{
	add(NOON, "a", "", 7);
	struct ledger_copies written = ledger_copy_unstored(&ledger);

	add(NOON, "a", "", 7);
	ledger_note_stored(&ledger, written.items);
	ledger_copies_finish(&written);
	cr_expect_eq(store(), 1);
	cr_expect_eq(store(), 0);
	cr_expect_str_eq(rows(), "a/ 2 14;");
}

Test(ledger, keeps_a_page_until_it_is_stored_and_corrects_one_that_has_gone)
{
	add(NOON, "a", "", 7);
	ledger_trim(&ledger, ONE_PM, HOUR);
	cr_assert_eq(store(), 1);
	ledger_trim(&ledger, ONE_PM, HOUR);
	cr_assert_null(ledger.pages);
	cr_assert(ledger_add(&ledger, &(struct usage_entry){NOON, "a", "", "m", {-1, -7, 0, -14}},
	                     HOUR));
	store();
	cr_expect_str_eq(rows(), "");
}

Test(ledger, among_20000_tenants_a_request_rewrites_one_page)
{
	char name[201];

	for (int i = 0; i < 20000; i++) {
		snprintf(name, sizeof(name), "%0*d", i % 100 ? 12 : 200, i);
		add(NOON, name, "default", INT64_MAX / 2);
	}
	cr_expect_lt(store(), 250);
	cr_expect_eq(HASH_COUNT(report.sums), 20000);
	add(NOON, name, "default", 1);
	cr_expect_eq(store(), 1);
}

Test(ledger, a_page_of_a_later_format_is_an_error)
{
	struct error error;

	cr_assert_not(usage_report_add_page(&report, "f1.9", (const uint8_t *)"\2", 1, &error));
	cr_expect_not_null(strstr(error.message, "f1.9"));
}

static struct token_estimate estimate(const char *text, bool generates)
{
	json_t *json = json_loads(text, 0, NULL);
	const struct token_estimate tokens = token_estimate_request(json, generates);

	cr_assert_not_null(json);
	json_decref(json);
	return tokens;
}

Test(token_estimate, counts_text_ids_and_media_in_any_api)
{
	cr_expect_eq(estimate("{\"prompt\": [\"12345678\", \"9\"]}", true).prompt, 3);
	cr_expect_eq(estimate("{\"input\": [[1, 2, 3], [4]]}", false).prompt, 4);
	cr_expect_eq(estimate("{\"query\": \"1234\", \"documents\": [\"5678\"]}", false).prompt, 2);
	cr_expect_eq(
		estimate("{\"messages\": [{\"image_url\": {\"url\": \"data:x\"}}]}", true).prompt,
		MEDIA_TOKENS);
	cr_expect_eq(estimate("{\"prompt\": \"data:xyz\"}", true).prompt, 2);
}

Test(token_estimate, multiplies_the_output_by_choices_and_prompts)
{
	cr_expect_eq(estimate("{\"prompt\": [\"a\", \"b\"], \"n\": 3, \"max_tokens\": 5}", true)
	                     .max_output,
	             30);
	cr_expect_eq(estimate("{\"prompt\": [7, 8], \"max_output_tokens\": 5}", true).max_output,
	             5);
	cr_expect(estimate("{\"max_tokens\": -1}", true).is_unbounded);
	cr_expect_not(estimate("{\"input\": \"a\"}", false).is_unbounded);
}

Test(usage_filter, hides_usage_however_the_stream_is_cut)
{
	static const char sent[] =
		"data: {\"choices\":[{\"text\":\",\\\"usage\\\":null\"}],\"usage\":null}\n\n"
		": comment\r\n\r\n"
		"data: {\"choices\": [], \"usage\": {\"prompt_tokens\": 1}}\r\n\r\n"
		"data: {\"choices\":[{\"text\":\"last\"}],\"usage\":{}}\n\n"
		"data: [DONE]\n\n";
	static const char passed[] = "data: {\"choices\":[{\"text\":\",\\\"usage\\\":null\"}]}\n\n"
				     ": comment\r\n\r\n"
				     "data: {\"choices\":[{\"text\":\"last\"}],\"usage\":{}}\n\n"
				     "data: [DONE]\n\n";

	for (size_t step = 1; step < sizeof(sent); step++) {
		struct evbuffer *from = evbuffer_new(), *to = evbuffer_new();

		for (size_t at = 0; at < strlen(sent); at += step) {
			evbuffer_add(from, sent + at, strnlen(sent + at, step));
			usage_filter_pass(from, to);
		}
		evbuffer_add(to, "", 1);
		cr_assert_str_eq((char *)evbuffer_pullup(to, -1), passed);
		evbuffer_free(from);
		evbuffer_free(to);
	}
}

Test(phases, the_header_leaves_out_what_is_not_known)
{
	char *header = phases_header(&(struct phases){{1500000, 0, -1, 2 * SECOND}, "disk"});

	cr_expect_str_eq(header,
	                 "queue;dur=1.5, load;dur=0.0, prefill;dur=2000.0, cache;desc=\"disk\"");
	free(header);
}

#include "frontend/state/token_rates.h"
#include "base/memory.h"

#include <criterion/criterion.h>

#define LIMIT 10000
#define FRONTENDS 3

static const uint8_t acme[16] = {1}, other[16] = {2};
static const char *const names[FRONTENDS] = {"f0", "f1", "f2"};
static struct token_rates rates[FRONTENDS];
static struct rate_claim claim;
static kvy_time now = HOUR;

static void finish(void)
{
	for (size_t i = 0; i < FRONTENDS; i++)
		token_rates_finish(&rates[i]);
}

TestSuite(token_rates, .fini = finish);

/* With no maximum for an output of 0. */
static struct rate_verdict ask(size_t frontend, uint64_t prompt, uint64_t output)
{
	const struct rate_request request = {acme, LIMIT, prompt, output, output == 0};

	return token_rates_admit(&rates[frontend], &request, FRONTENDS, now, &claim);
}

static void exchange_reports(void)
{
	uint64_t used[RATE_WINDOW];
	Kvy__TokenRate report = {.used = used};

	for (size_t from = 0; from < FRONTENDS; from++)
		while (token_rates_next_report(&rates[from], now, &report))
			for (size_t to = 0; to < FRONTENDS; to++)
				token_rates_hear(&rates[to], to == from ? NULL : names[from],
				                 &report, now);
}

static void end(size_t frontend, uint64_t prompt, uint64_t output)
{
	token_rates_use(&rates[frontend], &claim, prompt + output, now);
	token_rates_learn(&claim, prompt, output);
	token_rates_release(&rates[frontend], &claim);
	exchange_reports();
}

/* Requests come to each frontend in turn, ten a second. Gives the tokens of those that ran. */
static uint64_t saturate(int minutes, uint64_t estimate, uint64_t max_output, uint64_t prompt,
                         uint64_t output)
{
	uint64_t used = 0;

	for (size_t i = 0; i < (size_t)minutes * 600; i++, now += 100 * MILLISECOND) {
		if (ask(i % FRONTENDS, estimate, max_output).result == RATE_ADMITTED) {
			end(i % FRONTENDS, prompt, output);
			used += prompt + output;
		}
	}
	return used;
}

static void expect_near_limit(uint64_t used)
{
	cr_expect(used >= LIMIT * 8 / 10 && used <= LIMIT * 12 / 10, "%d", (int)used);
}

Test(token_rates, holds_from_the_first_minute_on)
{
	for (int minute = 0; minute < 3; minute++)
		expect_near_limit(saturate(1, 100, 50, 100, 50));
}

Test(token_rates, holds_when_requests_use_far_less_than_they_ask_for)
{
	expect_near_limit(saturate(5, 100, 32000, 100, 20) / 5);
}

Test(token_rates, holds_when_prompts_have_more_tokens_than_their_bytes_suggest)
{
	expect_near_limit(saturate(5, 200, 0, 800, 200) / 5);
}

Test(token_rates, a_burst_at_all_frontends_at_once_stays_within_a_fifth)
{
	uint64_t reserved = 0;

	for (int round = 0; round < 100; round++) {
		for (size_t frontend = 0; frontend < FRONTENDS; frontend++)
			while (ask(frontend, 100, 100).result == RATE_ADMITTED)
				reserved += 200;
		exchange_reports();
	}
	expect_near_limit(reserved);
	cr_expect_eq(ask(0, 100, 100).result, RATE_REFUSED);
}

Test(token_rates, a_refusal_says_when_there_is_room_again)
{
	cr_assert_eq(ask(0, 6000, 1).result, RATE_ADMITTED);
	end(0, 6000, 0);
	now += 20 * SECOND;
	const struct rate_verdict verdict = ask(1, 6000, 1);

	cr_assert_eq(verdict.result, RATE_REFUSED);
	cr_expect_eq(verdict.remaining, 4000);
	now += verdict.retry_after - SECOND;
	cr_expect_eq(ask(1, 6000, 1).result, RATE_REFUSED);
	now += SECOND;
	cr_expect_eq(ask(1, 6000, 1).result, RATE_ADMITTED);
}

Test(token_rates, a_request_larger_than_the_limit_gets_a_minute_to_itself)
{
	cr_assert_eq(ask(0, UINT64_MAX, UINT64_MAX).result, RATE_ADMITTED);
	end(0, 50000, 0);
	cr_expect_eq(ask(1, 1, 1).retry_after, MINUTE);
	const struct rate_request request = {other, LIMIT, 1, 1, false};
	cr_expect_eq(token_rates_admit(rates, &request, 1, now, &claim).result, RATE_ADMITTED);
}

Test(token_rates, an_estimate_that_was_too_high_is_given_back)
{
	ask(0, 9000, 1);
	token_rates_use(&rates[0], &claim, 9000, now);
	now += 5 * SECOND;
	end(0, 1000, 0);
	cr_expect_eq(ask(1, 9000, 1).result, RATE_ADMITTED);
}

Test(token_rates, the_reservations_of_a_frontend_last_as_long_as_it_does)
{
	ask(0, 1, LIMIT);
	for (int i = 0; i < 50; i++, now += RATE_REFRESH) {
		token_rates_refresh(&rates[0], false, now);
		exchange_reports();
	}
	cr_expect_eq(ask(1, 1, 1).result, RATE_REFUSED);
	now += 3 * RATE_REFRESH;
	cr_expect_eq(ask(1, 1, 1).result, RATE_ADMITTED);
}

Test(token_rates, one_short_prompt_with_an_image_does_not_inflate_a_long_one)
{
	ask(0, 30, 1);
	end(0, LIMIT / 50, 1);
	cr_expect_eq(ask(0, LIMIT / 2, 1).result, RATE_ADMITTED);
}

Test(token_rates, a_new_frontend_learns_the_last_minute_and_idle_tenants_are_forgotten)
{
	ask(0, LIMIT, 1);
	end(0, LIMIT, 0);
	token_rates_finish(&rates[1]);
	token_rates_refresh(&rates[0], true, now);
	exchange_reports();
	cr_expect_eq(ask(1, 1, 1).result, RATE_REFUSED);
	for (size_t i = 0; i < FRONTENDS; i++) {
		token_rates_refresh(&rates[i], false, now + HOUR);
		cr_expect_null(rates[i].tenants);
	}
}

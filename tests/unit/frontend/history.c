#include "frontend/observe/history.h"

#include <criterion/criterion.h>
#include <math.h>

Test(history, forgets_what_is_older_than_it_is_long)
{
	static struct history history;

	history_init(&history, 0);
	history_now(&history, SECOND)->requests++;
	history_now(&history, 2 * HISTORY_STEP)->requests += 2;
	cr_expect_eq(history_length(&history), 3);
	cr_expect_eq(history_at(&history, 0)->requests, 2);
	cr_expect_eq(history_at(&history, 2)->requests, 1);
	history_now(&history, 1000 * HOUR);
	cr_assert_eq(history_length(&history), HISTORY_PERIODS);
	for (size_t age = 0; age < HISTORY_PERIODS; age++)
		cr_expect_eq(history_at(&history, age)->requests, 0);
}

Test(history, tells_percentiles_within_five_percent)
{
	for (kvy_duration unit = MILLISECOND; unit <= 10 * SECOND; unit *= 10) {
		struct period period = {0};

		cr_expect_lt(period_first_token(&period, 0.5), 0);
		for (int i = 1; i <= 100; i++)
			period_add_first_token(&period, i * unit);
		cr_expect_lt(fabs((double)period_first_token(&period, 0.5) / (double)unit - 50),
		             2.5);
		cr_expect_lt(fabs((double)period_first_token(&period, 0.95) / (double)unit - 95),
		             4.75);
	}
}

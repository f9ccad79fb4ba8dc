#include "records/witnesses.h"

#include <criterion/criterion.h>

static struct witnesses witnesses;

static void finish(void)
{
	witnesses_finish(&witnesses);
}

TestSuite(witnesses, .fini = finish);

Test(witnesses, prove_a_loss_once_the_records_have_had_time_to_catch_up)
{
	witnesses_hear(&witnesses, "a", 9, SECOND);
	cr_assert(!witnesses_judge(&witnesses, 3, SECOND).node);
	cr_assert(!witnesses_judge(&witnesses, 3, WITNESS_GRACE).node);
	struct witness_report report = witnesses_judge(&witnesses, 3, SECOND + WITNESS_GRACE);
	cr_assert_str_eq(report.node, "a");
	cr_assert(report.revision == 9 && report.is_news && report.is_majority);
	report = witnesses_judge(&witnesses, 3, SECOND + WITNESS_GRACE);
	cr_assert(!report.is_news && report.is_majority);
	cr_assert(!witnesses_judge(&witnesses, 9, SECOND + WITNESS_GRACE).node);
}

Test(witnesses, that_stay_one_write_ahead_prove_nothing)
{
	for (uint64_t second = 1; second < 20; second++) {
		witnesses_hear(&witnesses, "a", second + 1, (kvy_time)second * SECOND);
		cr_assert(!witnesses_judge(&witnesses, second, (kvy_time)second * SECOND).node);
	}
}

Test(witnesses, need_a_majority_of_those_still_heard)
{
	witnesses_hear(&witnesses, "liar", 1000, 0);
	witnesses_hear(&witnesses, "honest", 3, 0);
	witnesses_judge(&witnesses, 3, 0);
	const struct witness_report report = witnesses_judge(&witnesses, 3, WITNESS_GRACE);
	cr_assert_str_eq(report.node, "liar");
	cr_assert(!report.is_majority);
	witnesses_hear(&witnesses, "honest", 3, WITNESS_LIFETIME);
	cr_assert(!witnesses_judge(&witnesses, 3, WITNESS_LIFETIME + 1).node);
}

Test(witnesses, withdraw_their_word_by_a_restart)
{
	witnesses_hear(&witnesses, "a", 9, 0);
	witnesses_judge(&witnesses, 3, 0);
	cr_assert(witnesses_judge(&witnesses, 3, WITNESS_GRACE).is_majority);
	witnesses_hear(&witnesses, "a", 0, WITNESS_GRACE);
	cr_assert(!witnesses_judge(&witnesses, 3, 2 * WITNESS_GRACE).node);
}

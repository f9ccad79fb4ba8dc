#include "model/budget.h"
#include "../mentions.h"
#include "base/memory.h"

#include <string.h>

static kvy_duration length_of(uint64_t bytes, kvy_duration override)
{
	Kvy__Budget budget = budget_for(bytes, override);

	return budget_duration(&budget);
}

Test(budget, is_five_minutes_and_twenty_seconds_a_gib)
{
	cr_assert_eq(length_of(2 * GIB, 0), 5 * MINUTE + 40 * SECOND);
	cr_assert_eq(length_of(70 * GIB, 0), 28 * MINUTE + 20 * SECOND);
	cr_assert_eq(length_of(600 * GIB, 0), 3 * HOUR + 25 * MINUTE);
	cr_assert_eq(budget_for(GIB, 0).source, KVY__BUDGET__SOURCE__SIZE);
}

Test(budget, is_prorated_by_the_byte)
{
	cr_assert_eq(length_of(3 * GIB / 2, 0), 5 * MINUTE + 30 * SECOND);
	cr_assert_eq(budget_for(53687, 0).ms, 300000);
	cr_assert_eq(budget_for(53688, 0).ms, 300001);
}

Test(budget, is_capped_at_six_hours_and_never_overflows)
{
	cr_assert_eq(length_of(1064 * GIB, 0), 6 * HOUR - 20 * SECOND);
	cr_assert_eq(length_of(1065 * GIB, 0), 6 * HOUR);
	for (int bits = 41; bits < 64; bits++)
		cr_assert_eq(length_of((uint64_t)1 << bits, 0), 6 * HOUR);
	cr_assert_eq(length_of(UINT64_MAX, 0), 6 * HOUR);
}

Test(budget, is_five_minutes_with_nothing_to_measure)
{
	cr_assert_eq(length_of(0, 0), 5 * MINUTE);
	cr_assert_eq(budget_for(0, 0).source, KVY__BUDGET__SOURCE__DEFAULT);
}

Test(budget, an_override_wins_shorter_or_longer)
{
	cr_assert_eq(length_of(600 * GIB, 90 * SECOND), 90 * SECOND);
	cr_assert_eq(length_of(GIB, 48 * HOUR), 48 * HOUR);
	cr_assert_eq(length_of(GIB, 1), MILLISECOND);
	cr_assert_eq(length_of(GIB, INT64_MAX), INT64_MAX);
	cr_assert_eq(budget_for(0, SECOND).source, KVY__BUDGET__SOURCE__OVERRIDE);
}

Test(budget, expiry_names_the_budget_its_origin_the_node_and_the_setting)
{
	Kvy__Budget derived = budget_for(2 * GIB, 0);
	Kvy__Budget set = budget_for(2 * GIB, 90 * SECOND);
	char *message = budget_expiry_message(&derived, "llama", "w7");

	assert_mentions(message, "5m40s");
	assert_mentions(message, "2 GiB");
	assert_mentions(message, "w7");
	assert_mentions(message, "KVYARD_MODEL_LOAD_TIMEOUT");
	free(message);
	message = budget_expiry_message(&set, "llama", "w7");
	assert_mentions(message, "1m30s (set by the override");
	free(message);
}

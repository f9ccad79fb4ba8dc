#include "worker/engines/engine_stats.h"

#include <criterion/criterion.h>

static const struct engine_report measured = {
	.tokens_per_second = 128, .block_tokens = 64, .block_bytes = 6400, .backlog_tokens = 256};

Test(engine_stats, only_a_first_speed_or_another_set_up_is_news)
{
	struct engine_stats stats = ENGINE_STATS_INIT;
	struct engine_report report = measured;

	cr_assert(!engine_stats_update(&stats, &(struct engine_report){0}, HOUR));
	cr_assert(engine_stats_update(&stats, &report, HOUR));
	report.tokens_per_second = 256;
	cr_assert(!engine_stats_update(&stats, &report, HOUR));
	cr_assert_eq(stats.load.tokens_per_second, 256);
	report.memory = GIB;
	cr_assert(engine_stats_update(&stats, &report, HOUR));
}

Test(engine_stats, the_backlog_grows_with_requests_runs_down_and_ends_with_the_last)
{
	struct engine_stats stats = ENGINE_STATS_INIT;

	engine_stats_update(&stats, &measured, HOUR);
	cr_assert_eq(engine_stats_load(&stats, HOUR)->backlog_ms, 2000);
	engine_stats_count(&stats, 2, SECOND, HOUR);
	cr_assert_eq(engine_stats_load(&stats, HOUR + SECOND / 2)->backlog_ms, 2500);
	cr_assert_eq(engine_stats_load(&stats, 2 * HOUR)->backlog_ms, 0);
	engine_stats_count(&stats, 0, 0, HOUR);
	cr_assert_eq(engine_stats_load(&stats, HOUR)->backlog_ms, 0);
}

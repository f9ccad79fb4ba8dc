#include "worker/engines/health.h"

#include <criterion/criterion.h>

#define HEALTH(name) KVY__REPLICA__HEALTH__##name

static struct idle_counter idle;
static unsigned unanswered;
static kvy_duration cpu_time = HOUR;

/* One check at which the engine has not answered, and has used this much CPU since the last. */
static Kvy__Replica__Health miss(kvy_duration used)
{
	cpu_time += used;
	idle_counter_add(&idle, cpu_time, HEALTH_PERIOD);
	return health_of(++unanswered, &idle);
}

Test(health, is_silent_at_the_third_check_without_an_answer_or_work)
{
	cr_assert_eq(miss(0), HEALTH(HEALTHY));
	cr_assert_eq(miss(0), HEALTH(HEALTHY));
	cr_assert_eq(miss(0), HEALTH(SILENT));
	cr_assert_eq(health_of(0, &idle), HEALTH(HEALTHY), "one answer is enough to come back");
}

Test(health, is_busy_for_as_long_as_it_uses_the_cpu)
{
	miss(SECOND);
	miss(SECOND);
	for (int check = 0; check < 3600; check++)
		cr_assert_eq(miss(30 * MILLISECOND), HEALTH(BUSY));
	cr_assert_eq(miss(0), HEALTH(BUSY));
	cr_assert_eq(miss(0), HEALTH(BUSY));
	cr_assert_eq(miss(0), HEALTH(SILENT));
	cr_assert_eq(miss(SECOND), HEALTH(BUSY));
}

Test(health, takes_neither_polling_nor_an_exited_child_for_work)
{
	miss(10 * MILLISECOND);
	miss(-MINUTE);
	cr_assert_eq(miss(20 * MILLISECOND), HEALTH(SILENT));
}

Test(health, is_busy_while_it_sends_replies)
{
	for (int check = 0; check < 3; check++)
		miss(0);
	idle_counter_reset(&idle);
	cr_assert_eq(health_of(unanswered, &idle), HEALTH(BUSY));
}

Test(health, accepts_a_rate_limit_but_no_other_error)
{
	cr_assert(health_accepts(200) && health_accepts(204) && health_accepts(429));
	cr_assert(!health_accepts(0) && !health_accepts(404) && !health_accepts(503));
}

Test(health, knows_only_the_lines_of_probes_that_succeeded)
{
	const char *probes[] = {
		"INFO:     127.0.0.1:5 - \"GET /health HTTP/1.1\" 200 OK",
		"srv  log_server_r: request: GET /health 127.0.0.1 200",
	};
	const char *others[] = {
		"INFO:     127.0.0.1:5 - \"GET /health HTTP/1.1\" 503 Service Unavailable",
		"INFO:     127.0.0.1:5 - \"GET /healthz HTTP/1.1\" 200 OK",
		"INFO:     127.0.0.1:5 - \"POST /health HTTP/1.1\" 200 OK",
		"GET /health",
		"",
	};

	for (size_t i = 0; i < sizeof(probes) / sizeof(*probes); i++)
		cr_assert(health_is_probe_line(probes[i], "/health"), "%s", probes[i]);
	for (size_t i = 0; i < sizeof(others) / sizeof(*others); i++)
		cr_assert(!health_is_probe_line(others[i], "/health"), "%s", others[i]);
}

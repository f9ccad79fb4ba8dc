#include "schedule.h"
#include "admin.h"
#include "backlog.h"
#include "chance.h"
#include "check/check.h"
#include "clients.h"
#include "cluster.h"
#include "faults.h"
#include "tally.h"
#include "trace.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define STORM (50 * SECOND)
#define LEAST_QUIET (5 * SECOND)
#define STEP (500 * MILLISECOND)
/* Eight slow loads one after another, behind a few back-offs. */
#define SETTLING_LIMIT (10 * MINUTE)
#define STEADY (3 * SECOND)
#define DUPLICATE_LIMIT (10 * SECOND)
#define LONG_LOAD_ODDS 200
#define CALM_STOP_ODDS 4
#define BACKLOG_ODDS 20
#define WARM_UP (3 * SECOND)

typedef bool goal_test(struct finding *finding);

static uint64_t current_seed;

static void count_work(void)
{
	tally->simulated_ms += (uint64_t)(sim_now() / MILLISECOND);
	tally->events += sim_event_count();
}

void check_fail(const char *check, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	char *message = xvformat(format, arguments);

	va_end(arguments);
	printf("seed %" PRIu64 " fails [%s] at %.3f s: %s\n", current_seed, check,
	       (double)sim_now() / SECOND, message);
	count_work();
	_exit(EXIT_CHECK_FAILED);
}

static void run_for(kvy_duration duration)
{
	for (kvy_time end = sim_now() + duration; sim_now() < end;) {
		if (!sim_run_for(STEP))
			check_fail("livelock", "events keep coming while time stands still");
		check_step();
	}
}

static void run_until(goal_test *is_reached, kvy_duration steady, kvy_duration limit)
{
	kvy_time end = sim_now() + limit, missed = sim_now();
	struct finding finding;

	do {
		run_for(STEP);
		if (is_reached(&finding))
			continue;
		missed = sim_now();
		if (missed >= end)
			check_fail(finding.check, "%s", finding.error.message);
	} while (sim_now() - missed <= steady);
}

static bool is_idle(struct finding *finding)
{
	finding->check = "requests";
	return clients_are_done(&finding->error) && admin_is_done(&finding->error);
}

static bool is_set_up(struct finding *finding)
{
	return is_idle(finding) && check_has_every_node(finding);
}

static bool is_settled(struct finding *finding)
{
	return is_idle(finding) && check_has_converged(finding) && check_is_in_step(finding);
}

static bool is_empty(struct finding *finding)
{
	return is_settled(finding) && check_is_empty(finding);
}

static void set_up(void)
{
	catalogue_invent();
	cluster_start();
	admin_set_up();
	run_until(is_set_up, 0, 5 * SECOND);
	admin_add_models();
}

static void go_through_storm(void)
{
	trace(NULL, "== the storm begins");
	clients_start();
	admin_start();
	faults_start();
	run_for(STORM);
	clients_stop();
	admin_stop();
	faults_stop();
}

static void settle(void)
{
	trace(NULL, "== all is quiet");
	if (cluster_is_running(duplicate_host())) {
		run_until(check_has_no_duplicate, 0, DUPLICATE_LIMIT);
		cluster_terminate(duplicate_host(), 0);
	}
	run_for(LEAST_QUIET);
	run_until(is_settled, STEADY, SETTLING_LIMIT);
	trace(NULL, "== every tenant asks every frontend");
	clients_probe();
	run_until(is_idle, 0, MINUTE);
}

static void stop_a_worker(void)
{
	size_t node = chance_below(NODES);

	if (!cluster_has_member(node))
		return;
	trace(NULL, "== %s is stopped", nodes[node].name);
	check_calm_stop_begins(&hosts[node]);
	cluster_terminate(&hosts[node], SECOND);
	run_for(LEAST_QUIET);
	run_until(is_settled, 0, SETTLING_LIMIT);
}

static void remove_models(void)
{
	trace(NULL, "== the models are removed");
	admin_remove_models();
	run_until(is_idle, 0, SETTLING_LIMIT);
}

/* Longer than a hold starts with, while the frontends fail. */
static void load_for_long(void)
{
	trace(NULL, "== a long load begins");
	kvy_duration duration = admin_add_giant();

	faults_start_sparse();
	run_for(duration);
	faults_stop();
	/* A node that fell silent just now gets a stand-in, whose load takes as long. */
	run_until(is_settled, STEADY, duration + SETTLING_LIMIT);
	remove_models();
}

static void clean_up(void)
{
	admin_clean_up();
	run_until(is_empty, 0, MINUTE);
}

static void share_a_backlog(void)
{
	trace(NULL, "== tenants share a backlog");
	if (!backlog_set_up())
		return;
	run_until(is_idle, 0, MINUTE);
	run_until(backlog_has_replicas, SECOND, MINUTE);
	backlog_start();
	run_until(backlog_has_replicas, WARM_UP, MINUTE);
	backlog_measure();
	run_until(backlog_is_measured, 0, MINUTE);
	backlog_stop();
	run_until(is_settled, 0, 5 * SECOND);
	remove_models();
	clean_up();
}

void schedule_run(uint64_t seed)
{
	current_seed = seed;
	chance_seed(seed);
	set_up();
	go_through_storm();
	settle();
	if (seed % CALM_STOP_ODDS == 2)
		stop_a_worker();
	remove_models();
	if (seed % LONG_LOAD_ODDS == 0)
		load_for_long();
	clean_up();
	if (seed % BACKLOG_ODDS == 1)
		share_a_backlog();
	trace(NULL, "== the cluster stops");
	cluster_stop();
	run_for(STEP);
	if (sim_pending_count())
		check_fail("leftovers", "%zu events outlive the cluster", sim_pending_count());
	check_usage();
	count_work();
}

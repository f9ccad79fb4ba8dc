#include "frontend/policy/job_step.h"
#include "fleet.h"

#include <criterion/criterion.h>

static struct job_progress progress;
static struct job_step step;
static const struct record *job;

static void start(void)
{
	fleet_start();
	add_model("m1", 6, NULL);
	HEAR_EMPTY("w1");
	job = put_job("w1", "m1", NULL);
}

TestSuite(job_step, .init = start, .fini = fleet_finish);

static int next(void)
{
	job_step(&progress, &(struct job_inputs){&cluster, job, .now = now}, &step);
	return (int)step.action;
}

static void hear_own(Kvy__Replica__Phase phase)
{
	HEAR("w1", {"m1", phase, 6, .order_revision = job->revision});
}

Test(job_step, a_load_is_ordered_until_it_is_obeyed_and_ends_when_ready)
{
	cr_assert_eq(next(), STEP_SEND_ORDER);
	pass_time(2 * SECOND, NULL);
	cr_assert_eq(next(), STEP_WAIT, "one order at a time");
	job_hear_answer(&progress, false, NULL, now);
	cr_assert_eq(next(), STEP_SEND_ORDER);
	hear_own(LOADING);
	job_hear_answer(&progress, true, NULL, now);
	pass_time(2 * SECOND, NULL);
	cr_assert_eq(next(), STEP_WAIT);
	hear_own(READY);
	cr_assert_eq(next(), STEP_REMOVE);
}

Test(job_step, an_unload_is_ordered_again_while_the_replica_runs_on)
{
	((Kvy__Job *)job->value)->goal = GOAL_UNLOAD;
	hear_own(READY);
	cr_assert_eq(next(), STEP_SEND_ORDER);
	job_hear_answer(&progress, true, NULL, now);
	cr_assert_eq(next(), STEP_WAIT);
	pass_time(2 * SECOND, NULL);
	cr_assert_eq(next(), STEP_SEND_ORDER);
	job_hear_answer(&progress, true, NULL, now);
	hear_own(KVY__REPLICA__PHASE__STOPPING);
	pass_time(2 * SECOND, NULL);
	cr_assert_eq(next(), STEP_WAIT);
}

Test(job_step, a_load_that_began_late_has_its_whole_budget)
{
	next();
	job_hear_answer(&progress, true, NULL, now);
	pass_time(24 * MINUTE, NULL);
	hear_own(LOADING);
	next();
	pass_time(7 * MINUTE + HOLD_STALL_WINDOW - SECOND, NULL);
	cr_assert_eq(next(), STEP_WAIT);
	pass_time(SECOND, NULL);
	cr_assert_eq(next(), STEP_SAVE);
	cr_assert_eq(step.job.goal, GOAL_UNLOAD);
}

Test(job_step, a_stalled_update_does_not_unload_the_old_replica)
{
	HEAR("w1", {"m1", READY, .gib = 6});
	add_model("m2", 1, NULL);
	HEAR("w1", {"m1", READY, .gib = 6}, {"m2", STAGING, 1, .order_revision = job->revision});
	next();
	pass_time(25 * MINUTE, NULL);
	cr_assert_eq(next(), STEP_SAVE);
	cr_assert(step.job.goal == GOAL_LOAD && strstr(step.job.error, "stalled"));
}

Test(job_step, the_old_replica_is_retired_as_soon_as_the_new_one_is_ready)
{
	HEAR("w1", {"m1", READY, .gib = 6});
	add_model("m2", 1, NULL);
	cr_assert_eq(next(), STEP_SEND_ORDER);
	cr_assert_eq(step.order.previous_digest.len, DIGEST_SIZE);
	job_hear_answer(&progress, true, NULL, now);
	HEAR("w1", {"m1", READY, .gib = 6}, {"m2", READY, 1, .order_revision = job->revision});
	cr_assert_eq(next(), STEP_SEND_ORDER);
	cr_assert_eq(step.order.previous_digest.len, 0);
}

Test(job_step, a_refusal_is_a_failure_only_if_no_other_load_took_the_room)
{
	next();
	job_hear_answer(&progress, true, "no room", now);
	cr_assert_eq(next(), STEP_WAIT);
	HEAR("w1", {"n1", LOADING, .gib = 6});
	cr_assert_eq(next(), STEP_REMOVE);
	HEAR_EMPTY("w1");
	cr_assert_eq(next(), STEP_SAVE);
	cr_assert_str_eq(step.job.error, "no room");
}

Test(job_step, a_job_is_taken_over_only_from_a_dead_frontend)
{
	Kvy__Job foreign = *(const Kvy__Job *)job->value;

	foreign.owner = "f2";
	put(RECORD_JOB, "m", "w1", &foreign);
	cluster_hear_beacon(&cluster, "f2", now);
	pass_time(8 * SECOND, NULL);
	cr_assert_eq(next(), STEP_WAIT);
	pass_time(SECOND, NULL);
	cr_assert_eq(next(), STEP_SAVE);
	cr_assert_str_eq(step.job.owner, cluster.name);
}

Test(job_step, a_frontend_that_lacks_the_files_passes_the_job_on)
{
	model("m")->spec->revision = (ProtobufCBinaryData){DIGEST_SIZE, xcalloc(1, DIGEST_SIZE)};
	cluster_hear_beacon(&cluster, "f2", now);
	cr_assert_eq(next(), STEP_CHECK_FILES);
	cr_assert_eq(next(), STEP_WAIT);
	job_hear_files(&progress, false);
	cr_assert_eq(next(), STEP_SAVE);
	cr_assert_str_eq(step.job.owner, "f2");
	cr_assert_str_eq(step.job.blind[0], cluster.name);
	words_finish(&step.blind);
}

Test(job_step, nothing_is_left_of_removed_nodes_and_revisions)
{
	job = put_job("w1", "m1", "it broke");
	cr_assert_eq(next(), STEP_WAIT);
	add_model("m2", 1, NULL);
	cr_assert_eq(next(), STEP_REMOVE);
	job = put_job("w9", "m2", NULL);
	cr_assert_eq(next(), STEP_REMOVE);
}

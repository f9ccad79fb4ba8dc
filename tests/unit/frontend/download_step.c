#include "frontend/policy/download_step.h"
#include "../mentions.h"
#include "base/message.h"
#include "fleet.h"
#include "frontend/policy/registration.h"

static Kvy__Model *wanted;
static Kvy__Download download;
static struct download_work work;
static struct download_step step;
static bool is_allowed = true;

static void start(void)
{
	fleet_start();
	wanted = make_model("m1", 6);
	kvy__download__init(&download);
	download.spec = wanted->spec;
	download.policy = wanted->policy;
	download.owner = (char *)cluster.name;
	work.spec = wanted->spec;
}

static void finish(void)
{
	message_free(step.model);
	message_free(wanted);
	fleet_finish();
}

TestSuite(download_step, .init = start, .fini = finish);

static bool check(UNUSED const struct cluster *view, UNUSED const Kvy__Model *candidate,
                  struct error *error)
{
	return is_allowed || fail(error, "its alias is taken");
}

static int next(void)
{
	message_free(step.model);
	download_step(&cluster, &download, download_is_owned(&cluster, &download) ? &work : NULL,
	              check, now, &step);
	return (int)step.action;
}

Test(download_step, progress_is_saved_at_most_every_two_seconds)
{
	cr_assert_eq(next(), DOWNLOAD_START);
	work.stage = WORK_FETCHING;
	work.done = 5;
	cr_assert_eq(next(), DOWNLOAD_WAIT);
	pass_time(2 * SECOND, NULL);
	cr_assert_eq(next(), DOWNLOAD_SAVE);
	download = step.record;
	cr_assert_eq(download.done, 5);
	pass_time(2 * SECOND, NULL);
	cr_assert_eq(next(), DOWNLOAD_WAIT);
}

Test(download_step, the_model_is_written_only_once_no_cancel_can_come)
{
	work.stage = WORK_DONE;
	cr_assert_eq(next(), DOWNLOAD_SAVE);
	cr_assert_eq(next(), DOWNLOAD_SAVE, "the write was lost");
	download = step.record;
	cr_assert_eq(next(), DOWNLOAD_WRITE_MODEL);
	cr_assert_eq(next(), DOWNLOAD_WRITE_MODEL, "the write was lost");
	put(RECORD_MODEL, "m", NULL, step.model);
	cr_assert_eq(next(), DOWNLOAD_REMOVE);
}

Test(download_step, a_policy_that_has_ceased_to_hold_fails_it)
{
	work.stage = WORK_DONE;
	download.phase = DOWNLOAD_COMMITTING;
	is_allowed = false;
	cr_assert_eq(next(), DOWNLOAD_SAVE);
	assert_mentions(step.record.error, "its alias is taken");
}

Test(download_step, a_dead_owner_loses_it_unless_it_has_failed)
{
	download.owner = "gone";
	download.phase = DOWNLOAD_COMMITTING;
	cr_assert_eq(next(), DOWNLOAD_SAVE);
	cr_assert_str_eq(step.record.owner, cluster.name);
	cr_assert_eq(step.record.phase, DOWNLOAD_FETCHING);
	download.error = "it was not found";
	cr_assert_eq(next(), DOWNLOAD_WAIT);
}

Test(download_step, only_a_model_that_no_node_could_ever_run_lacks_room)
{
	struct error error;

	wanted->spec->memory = (NODE_GIB + 1) * GIB;
	cr_assert(download_check_room(&cluster, wanted, now, &error), "a node may yet join");
	add_model("n1", NODE_GIB, NULL);
	HEAR("w1", {"n1", READY, NODE_GIB, .requests = 1});
	cr_assert_not(download_check_room(&cluster, wanted, now, &error));
	wanted->spec->memory = NODE_GIB * GIB;
	cr_assert(download_check_room(&cluster, wanted, now, &error));
}

Test(download_step, the_policy_keeps_both_what_was_asked_and_what_was_set_meanwhile)
{
	Kvy__Policy earlier = KVY__POLICY__INIT, asked = earlier, current = earlier;

	asked.max_replicas = 3;
	asked.aliases = (char *[]){"second"};
	asked.n_aliases = 1;
	current.min_replicas = 2;
	Kvy__Policy *merged = registration_merge_policy(&earlier, &asked, &current);
	cr_assert(merged->min_replicas == 2 && merged->max_replicas == 3);
	cr_assert_str_eq(merged->aliases[0], "second");
	message_free(merged);

	current.min_replicas = 4;
	merged = registration_merge_policy(&earlier, &asked, &current);
	cr_assert(messages_equal(merged, &asked), "the two contradict each other");
	message_free(merged);
}

#include "frontend/policy/scale.h"
#include "fleet.h"
#include "frontend/policy/drain.h"

#include <criterion/criterion.h>

TestSuite(scale, .init = fleet_start, .fini = fleet_finish);

static const char *plan(void)
{
	struct actions actions = {0};

	pass_time(MILLISECOND, NULL);
	scale_plan(&cluster, now, &actions);
	return carry_out(&actions);
}

Test(scale, a_replica_that_is_staging_with_no_job_gets_one)
{
	add_model("m1", 1, NULL);
	HEAR("w1", {"m1", STAGING, .gib = 1});
	cr_assert_str_eq(plan(), "load m on w1");
}

Test(scale, the_count_stays_between_the_limits)
{
	Kvy__Policy *policy = add_model("m1", 1, NULL)->policy;

	policy->min_replicas = 2;
	HEAR("w1", {"m1", READY, .idle_ms = 10});
	HEAR_EMPTY("w2");
	cr_assert_str_eq(plan(), "load m on w2");
	HEAR("w2", {"m1", READY, .idle_ms = 20});
	cr_assert_str_eq(plan(), "");
	policy->min_replicas = policy->max_replicas = 1;
	cr_assert_str_eq(plan(), "unload m on w2");
}

Test(scale, a_replica_is_spare_only_once_another_is_ready)
{
	add_model("m1", 6, NULL);
	add_model("n1", 6, NULL);
	model("m")->policy->min_replicas = model("n")->policy->min_replicas = 1;
	HEAR("w1", {"m1", READY, 6, .idle_ms = 5000});
	HEAR("w2", {"m1", LOADING, .gib = 6});
	cr_assert_str_eq(plan(), "");
	HEAR("w2", {"m1", READY, .gib = 6});
	cr_assert_str_eq(plan(), "unload m on w1");
}

Test(scale, it_shrinks_only_once_enough_others_are_ready)
{
	add_model("m1", 1, NULL);
	Kvy__Policy *policy = model("m")->policy;

	policy->min_replicas = policy->max_replicas = 1;
	policy->idle_ms = 1000;
	HEAR("w1", {"m1", READY, .idle_ms = 5000});
	HEAR("w2", {"m1", LOADING, .gib = 1});
	cr_assert_str_eq(plan(), "");
	HEAR("w2", {"m1", READY, .gib = 1});
	cr_assert_str_eq(plan(), "unload m on w1");
}

Test(scale, silent_replicas_get_one_stand_in)
{
	const struct fake_replica silent = {"m1", READY, .requests = 1,
	                                    .health = KVY__REPLICA__HEALTH__SILENT};

	add_model("m1", 1, NULL);
	HEAR("w1", silent);
	HEAR_EMPTY("w2");
	HEAR_EMPTY("w3");
	cr_assert_str_eq(plan(), "load m on w2");
	HEAR("w2", silent);
	cr_assert_str_eq(plan(), "");
}

Test(scale, strays_are_replaced_or_unloaded_and_crashes_recorded)
{
	add_model("m2", 1, NULL);
	HEAR("w1", {"m1", READY, .gib = 1});
	HEAR("w2", {"x1", READY, .gib = 1});
	HEAR("w3", {"m2", FAILED, .gib = 1});
	cr_assert_str_eq(plan(), "load m on w1, unload x on w2, crash m on w3");
}

Test(scale, a_drain_waits_for_a_ready_replacement)
{
	const struct node *node = HEAR("w1", {"m1", READY, .gib = 6}, {"n1", READY, .gib = 1});
	Kvy__Node member = *node_member(node);
	struct actions actions = {0};
	struct drain_plan drain;
	struct error error;

	add_model("m1", 6, NULL);
	add_model("n1", 1, NULL);
	add_model("o1", 6, NULL);
	member.draining = true;
	put(RECORD_NODE, "w1", NULL, &member);
	HEAR("w2", {"o1", READY, 6, .idle_ms = 5000});
	cr_assert(drain_plan(&cluster, node, now, &drain, &actions, &error));
	cr_assert_str_eq(carry_out(&actions), "load n on w2");
	cr_assert_str_eq(drain.awaited->name, "w2");
	cr_assert_str_eq(drain.unreplaced.items[0], "m");
	words_finish(&drain.unreplaced);

	model("m")->policy->min_replicas = 1;
	HEAR("w2", {"o1", READY, 6, .idle_ms = 5000}, {"n1", READY, .gib = 1});
	cr_assert(drain_plan(&cluster, node, now, &drain, &actions, &error));
	cr_assert_str_eq(carry_out(&actions), "unload o on w2");

	HEAR("w2", {"m1", READY, .gib = 6}, {"n1", READY, .gib = 1});
	cr_assert(drain_plan(&cluster, node, now, &drain, &actions, &error));
	cr_assert(!drain.awaited && drain.unreplaced.count == 0 && actions.count == 0);
}

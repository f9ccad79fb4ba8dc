#include "frontend/policy/update.h"
#include "fleet.h"
#include "frontend/policy/order.h"
#include "frontend/policy/scale.h"

#include <criterion/criterion.h>

TestSuite(update, .init = fleet_start, .fini = fleet_finish);

static const char *plan_without(const char *silent)
{
	struct actions actions = {0};

	pass_time(MILLISECOND, silent);
	scale_plan(&cluster, now, &actions);
	return carry_out(&actions);
}

static const char *plan(void)
{
	return plan_without(NULL);
}

/* Revision 1 on so many nodes, and an update to revision 2 of the same size. */
static void begin(size_t nodes, uint64_t gib)
{
	static const char *const names[] = {"w1", "w2", "w3"};

	add_model("m1", gib, NULL);
	for (size_t i = 0; i < nodes; i++)
		HEAR(names[i], {"m1", READY, .gib = gib});
	cr_assert(add_model("m2", gib, NULL)->previous);
}

static Kvy__Model order_on(const char *node)
{
	return order_for(&cluster, cluster_node(&cluster, node), model("m"));
}

Test(update, each_node_keeps_its_old_replica_until_its_own_new_one_is_ready)
{
	begin(2, 4);
	cr_assert_str_eq(plan(), "load m on w1, load m on w2");
	HEAR("w1", {"m1", READY, .gib = 4}, {"m2", READY, .gib = 4});
	HEAR("w2", {"m1", READY, .gib = 4}, {"m2", LOADING, .gib = 4});
	cr_assert_eq(order_on("w1").previous_digest.len, 0);
	cr_assert_eq(order_on("w2").previous_digest.len, DIGEST_SIZE);
	HEAR("w1", {"m2", READY, .gib = 4});
	HEAR("w2", {"m2", READY, .gib = 4});
	cr_assert_str_eq(plan(), "");
	cr_assert_null(model("m")->previous);
	cr_assert_str_eq(model("m")->rollback->spec->path, "m1");
}

Test(update, nodes_without_room_for_both_take_turns)
{
	begin(3, 6);
	cr_assert_str_eq(plan(), "");
	cr_assert_str_eq(plan(), "load m on w1");
	cr_assert_eq(model("m")->n_replacing, 1);
	cr_assert_eq(order_on("w1").previous_digest.len, 0);
	HEAR("w1", {"m2", READY, .gib = 6});
	model("m")->policy->max_unavailable_set = true;
	model("m")->policy->max_unavailable = 2;
	plan();
	cr_assert_str_eq(plan(), "load m on w2, load m on w3");
}

Test(update, a_node_that_seems_full_keeps_its_turn_until_another_frontends_job_could_show)
{
	begin(2, 6);
	add_model("n1", 6, NULL);
	plan();
	HEAR("w1", {"m1", READY, .gib = 6}, {"n1", READY, .gib = 6});
	plan();
	cr_assert(model_is_replacing(model("m"), "w1"));
	pass_time(SECOND, NULL);
	plan();
	cr_assert_not(model_is_replacing(model("m"), "w1"));
}

Test(update, the_next_one_takes_over_only_the_turns_that_are_not_over)
{
	begin(2, 6);
	model("m")->policy->max_unavailable_set = true;
	model("m")->policy->max_unavailable = 2;
	plan();
	HEAR("w1", {"m2", READY, .gib = 6});
	HEAR("w2", {"m2", LOADING, .gib = 6});
	cr_assert_eq(model("m")->n_replacing, 2);
	add_model("m3", 6, NULL);
	cr_assert_not(model_is_replacing(model("m"), "w1"));
	cr_assert(model_is_replacing(model("m"), "w2"));
}

Test(update, nodes_that_still_serve_lose_their_turns_when_the_limit_falls)
{
	begin(2, 6);
	model("m")->policy->max_unavailable_set = true;
	model("m")->policy->max_unavailable = 2;
	plan();
	cr_assert_eq(model("m")->n_replacing, 2);
	model("m")->policy->max_unavailable = 1;
	cr_assert_str_eq(plan(), "");
	plan();
	cr_assert_str_eq(plan(), "load m on w1");
}

Test(update, a_failure_halts_it_and_the_node_goes_back_until_it_is_resumed)
{
	begin(2, 6);
	plan();
	HEAR("w1", {"m2", FAILED, .gib = 6});
	put_job("w1", "m2", "it broke");
	cr_assert_str_eq(plan(), "");
	cr_assert_str_eq(model("m")->halted, "it broke");
	cr_assert_str_eq(plan(), "load m on w1");
	cr_assert_str_eq(order_on("w1").spec->path, "m1");
	HEAR("w1", {"m1", READY, .gib = 6});
	plan();
	pass_time(HOUR, NULL);
	cr_assert_str_eq(plan(), "");
	cr_assert(model_is_halted(model("m")) && model("m")->n_replacing == 0);

	add_model("m2", 6, NULL);
	plan();
	cr_assert_str_eq(plan(), "load m on w1");
	cr_assert(model_is_updating(model("m")));
}

Test(update, the_last_replica_is_not_stopped_while_another_node_has_room)
{
	begin(1, 6);
	HEAR_EMPTY("w2");
	model("m")->policy->max_replicas = 1;
	cr_assert_str_eq(plan(), "load m on w2");
	put_job("w2", "m2", NULL);
	cr_assert_str_eq(plan(), "");
	cr_assert_eq(model("m")->n_replacing, 0);
	put(RECORD_JOB, "m", "w2", NULL);
	HEAR("w2", {"m2", READY, .gib = 6});
	cr_assert_str_eq(plan(), "unload m on w1");
}

Test(update, a_node_that_dies_in_its_turn_halts_it)
{
	begin(2, 6);
	plan();
	pass_time(59 * SECOND, "w1");
	plan_without("w1");
	cr_assert(model_is_updating(model("m")) && !model_is_replacing(model("m"), "w2"));
	pass_time(2 * SECOND, "w1");
	plan_without("w1");
	cr_assert(strstr(model("m")->halted, "w1 went offline"));
}

Test(update, it_stays_open_for_a_silent_node_with_an_old_replica)
{
	begin(2, 4);
	HEAR("w1", {"m2", READY, .gib = 4});
	pass_time(9 * MINUTE, "w2");
	plan_without("w2");
	cr_assert(model("m")->previous && model("m")->reached);
	pass_time(MINUTE, "w2");
	plan_without("w2");
	cr_assert_null(model("m")->previous);
}

Test(update, a_revision_that_a_serving_node_can_never_run_is_refused)
{
	struct error error;

	add_model("m1", 1, NULL);
	HEAR("w1", {"m1", READY, .gib = 1});
	cr_assert_null(add_model("m2", NODE_GIB + 1, &error));
	cr_assert(strstr(error.message, "nothing was changed: node w1"), "%s", error.message);
}

Test(update, a_third_revision_keeps_both_earlier_ones_serving)
{
	begin(2, 4);
	HEAR("w1", {"m2", READY, .gib = 4});
	const Kvy__Model *third = add_model("m3", 4, NULL);

	cr_assert_str_eq(third->previous->path, "m1");
	cr_assert_str_eq(third->superseded[0]->spec->path, "m2");
	cr_assert(order_on("w1").previous_digest.len && order_on("w2").previous_digest.len);
}

Test(update, a_replica_of_a_revision_that_it_has_dropped_is_unloaded)
{
	begin(1, 4);
	HEAR("w2", {"m2", LOADING, .gib = 4}, {"n1", LOADING, .gib = 5});
	add_model("n1", 5, NULL);
	cr_assert_eq(add_model("m3", 6, NULL)->n_superseded, 0);
	cr_assert_str_eq(plan(), "unload m on w2, load m on w1");
}

Test(update, an_earlier_revision_that_is_staging_with_no_job_gets_one)
{
	begin(1, 6);
	model("m")->halted = xstrdup("it broke");
	HEAR("w2", {"m1", STAGING, .gib = 6});
	cr_assert_str_eq(plan(), "load m on w2");
}

Test(update, a_halt_leaves_a_node_one_of_its_earlier_revisions)
{
	begin(2, 4);
	HEAR("w1", {"m1", READY, .gib = 4}, {"m2", READY, .gib = 4});
	HEAR("w2", {"m2", READY, .gib = 4});
	add_model("m3", 4, NULL);
	put_job("w2", "m3", "it broke");
	plan();
	cr_assert_str_eq(plan(), "load m on w1");
	cr_assert_str_eq(order_on("w1").spec->path, "m1");
	cr_assert_eq(order_on("w1").previous_digest.len, 0);
	cr_assert_str_eq(order_on("w2").spec->path, "m2");
}

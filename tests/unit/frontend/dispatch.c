#include "frontend/policy/dispatch.h"
#include "fleet.h"

#include <criterion/criterion.h>

#define BUSY KVY__REPLICA__HEALTH__BUSY
#define SILENT KVY__REPLICA__HEALTH__SILENT

static struct dispatch request;
static struct error error;

TestSuite(dispatch, .init = fleet_start, .fini = fleet_finish);

/* The node that gets the request, or the actions that it waits for, or else why it failed. */
static const char *poll_for(const char *name)
{
	struct actions actions = {0};
	enum dispatch_result result =
		dispatch_poll(&cluster, &request, model(name), now, &actions, &error);
	const char *done = carry_out(&actions);

	if (result == DISPATCH_READY)
		return request.node->name;
	return result == DISPATCH_PENDING ? done : error.message;
}

Test(dispatch, sick_and_tried_replicas_come_last)
{
	add_model("m1", 1, NULL);
	HEAR("w1", {"m1", READY, .health = SILENT});
	HEAR("w2", {"m1", READY, .health = BUSY});
	HEAR("w3", {"m1", READY, .requests = 9});
	cr_assert_str_eq(poll_for("m"), "w3");
	cr_assert(dispatch_has_alternative(&cluster, &request, model("m")));
	dispatch_back_off(&request, now);
	cr_assert_str_eq(poll_for("m"), "w2");
	cr_assert_not(dispatch_has_alternative(&cluster, &request, model("m")));
	dispatch_back_off(&request, now);
	cr_assert_str_eq(poll_for("m"), "", "a node that has just failed gets a pause");
	HEAR_EMPTY("w2");
	HEAR_EMPTY("w3");
	cr_assert_str_eq(poll_for("m"), "w1");
}

Test(dispatch, a_request_leaves_a_silent_node_only_for_somewhere_better)
{
	add_model("m1", 1, NULL);
	HEAR("w1", {"m1", READY, .gib = 1});
	cr_assert_str_eq(poll_for("m"), "w1");
	cr_assert_not(dispatch_is_stranded(&request));
	pass_time(5 * SECOND, "w1");
	cr_assert(dispatch_is_stranded(&request));
	cr_assert_not(dispatch_should_move(&cluster, &request, model("m"), now));
	HEAR_EMPTY("w2");
	cr_assert(dispatch_should_move(&cluster, &request, model("m"), now));
}

Test(dispatch, the_new_revision_is_preferred_until_it_is_full)
{
	add_model("m1", 1, NULL);
	HEAR("w1", {"m1", READY, .gib = 1});
	add_model("m2", 1, NULL);
	HEAR("w2", {"m2", READY, .requests = 1});
	cr_assert_str_eq(poll_for("m"), "w2");
	cr_assert_str_eq(request.revision.spec->path, "m2");
	HEAR("w2", {"m2", READY, .requests = 2});
	cr_assert_str_eq(poll_for("m"), "w1");
	cr_assert_str_eq(request.revision.spec->path, "m1");
}

Test(dispatch, a_prompt_has_other_hashes_on_each_revision)
{
	static const char text[4 * PREFIX_STEP];
	static struct prefix_hashes prefixes;

	prefix_hash_text(&prefixes, &(struct digest){0}, text, sizeof(text));
	request.prefixes = &prefixes;
	add_model("m1", 1, NULL);
	HEAR("w1", {"m1", READY, .gib = 1});
	poll_for("m");
	uint64_t old = prefixes.hashes[0];
	add_model("m2", 1, NULL);
	HEAR("w2", {"m2", READY, .requests = 2});
	HEAR("w1", {"m1", READY, .requests = 4});
	cr_assert_str_eq(poll_for("m"), "w2");
	cr_assert_neq(prefixes.hashes[0], old);
	HEAR("w1", {"m1", READY, .gib = 1});
	cr_assert_str_eq(poll_for("m"), "w1");
	cr_assert_eq(prefixes.hashes[0], old);
}

Test(dispatch, a_model_between_two_requests_gives_way_after_a_wait)
{
	add_model("m1", 6, NULL);
	add_model("n1", 6, NULL);
	HEAR("w1", {"n1", READY, 6, .idle_ms = 100});
	cr_assert_str_eq(poll_for("m"), "");
	pass_time(2 * SECOND, NULL);
	cr_assert_str_eq(poll_for("m"), "unload n on w1");
	HEAR("w1", {"n1", READY, 6, .requests = 1});
	cr_assert_str_eq(poll_for("m"), "");
	pass_time(3 * SECOND, NULL);
	cr_assert(strstr(poll_for("m"), "busy"));
}

Test(dispatch, a_replica_of_min_replicas_never_gives_way)
{
	add_model("m1", 6, NULL);
	add_model("n1", 6, NULL)->policy->min_replicas = 1;
	HEAR("w1", {"n1", READY, 6, .idle_ms = 60000});
	cr_assert_str_eq(poll_for("m"), "");
	HEAR("w2", {"n1", READY, 6, .idle_ms = 60000});
	cr_assert_str_eq(poll_for("m"), "unload n on w1");
}

Test(dispatch, a_failed_load_is_retried_after_its_back_off)
{
	add_model("m1", 1, NULL);
	HEAR_EMPTY("w1");
	put_job("w1", "m1", "it broke");
	cr_assert_str_eq(poll_for("m"), "it broke");
	pass_time(10 * SECOND, NULL);
	cr_assert_str_eq(poll_for("m"), "load m on w1");
}

Test(dispatch, trouble_with_jetstream_stops_only_loads)
{
	const struct nats_status full = {.connected = true, .trouble = "JetStream is full"};

	add_model("m1", 1, NULL);
	add_model("n1", 1, NULL);
	HEAR("w1", {"n1", READY, .gib = 1});
	cluster_tick(&cluster, &full, now);
	cr_assert_str_eq(poll_for("m"), "");
	now += 5 * SECOND;
	cr_assert(strstr(poll_for("m"), full.trouble));
	cr_assert_str_eq(poll_for("n"), "w1");
}

Test(dispatch, a_request_waits_two_seconds_for_nats)
{
	add_model("m1", 1, NULL);
	HEAR("w1", {"m1", READY, .gib = 1});
	cluster_tick(&cluster, &(struct nats_status){.disconnected_for = SECOND}, now);
	cr_assert_str_eq(poll_for("m"), "");
	now += SECOND;
	cr_assert_str_eq(poll_for("m"), NATS_LOST);
}

Test(dispatch, a_removed_node_is_no_reason_why_a_model_cannot_run)
{
	add_model("m1", NODE_GIB + 1, NULL);
	Kvy__Node removed = *node_member(HEAR_EMPTY("w1"));
	HEAR_EMPTY("w2");
	removed.removed = true;
	put(RECORD_NODE, "w1", NULL, &removed);
	pass_time(3 * SECOND, "w1");
	const char *why = poll_for("m");
	cr_assert(strstr(why, "w2") && !strstr(why, "w1"), "%s", why);
}

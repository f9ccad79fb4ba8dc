#include "frontend/policy/warm_step.h"
#include "base/message.h"
#include "fleet.h"
#include "frontend/policy/features.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define ID 7

static uint8_t tenant_id[TENANT_ID_SIZE] = {1};
static struct digest key;
static Kvy__Tenant tenant = KVY__TENANT__INIT;
static Kvy__WarmPrefix prefix = KVY__WARM_PREFIX__INIT;
static struct warm_history history;
static struct warm_traffic traffic;

static void start(void)
{
	fleet_start();
	tenant.id = prefix.tenant_id = (ProtobufCBinaryData){TENANT_ID_SIZE, tenant_id};
	tenant.key_digest = (ProtobufCBinaryData){DIGEST_SIZE, key.bytes};
	put(RECORD_TENANT, "t", NULL, &tenant);
	prefix.id = ID;
	prefix.model = "m";
	prefix.spec_digest = add_model("m1", 1, NULL)->spec_digest;
	prefix.first_node = "w0";
	prefix.owner = cluster.name;
	prefix.expires = 1000;
	prefix.kept = true;
}

static void finish(void)
{
	warm_history_finish(&history);
	fleet_finish();
}

TestSuite(warm_step, .init = start, .fini = finish);

struct fake_worker {
	bool holds, is_closed, is_loaded;
	uint32_t layout;
	float speed;
	char *site;
};

static struct node *report(const char *name, struct fake_worker fake)
{
	const struct fake_replica replicas[] = {{fake.is_loaded ? "m1" : NULL, READY, .gib = 1},
	                                        {0}};
	Kvy__Heartbeat *made = make_heartbeat(name, replicas), heartbeat = *made;
	Kvy__WarmReport warm = KVY__WARM_REPORT__INIT;
	Kvy__Node member = KVY__NODE__INIT;

	member.name = (char *)name;
	member.labels = &fake.site;
	member.n_labels = 1;
	if (fake.site)
		put(RECORD_NODE, name, NULL, &member);
	warm.held = warm.missing = &prefix.id;
	warm.n_held = fake.holds;
	warm.n_missing = !fake.holds;
	heartbeat.warm = &warm;
	heartbeat.data_url = fake.is_closed ? "" : "tcp://host:1";
	if (fake.is_loaded) {
		heartbeat.replicas[0]->load->layout = fake.layout;
		heartbeat.replicas[0]->load->tokens_per_second = fake.speed;
	}
	struct node *node =
		cluster_hear_heartbeat(&cluster, name, message_clone(&heartbeat), ++now);
	message_free(made);
	return node;
}

#define REPORT(name, ...) report(name, (struct fake_worker){__VA_ARGS__})

static struct warm_copy begin_next(void)
{
	struct warm_copy copy = warm_step(&cluster, &prefix, &history, &traffic, now);

	if (copy.target)
		warm_begin_copy(&prefix, &history, &traffic, copy);
	return copy;
}

static void expect_copy(const char *source, const char *target)
{
	struct warm_copy copy = begin_next();

	cr_assert_not_null(copy.target);
	cr_assert_str_eq(copy.source->name, source);
	cr_assert_str_eq(copy.target->name, target);
}

static void end_copy(const char *target, const char *error, uint64_t blocks)
{
	const struct node *node = cluster_node(&cluster, target);

	warm_end_copy(&history, &traffic, node, (struct warm_outcome){error, blocks}, now);
	if (!error)
		REPORT(target, .holds = true, .is_closed = !*node->heartbeat->data_url);
}

Test(warm_step, a_fleet_is_warm_in_few_rounds_and_the_first_node_sends_twice)
{
	size_t rounds = 0, copies = 0, from_first = 0;

	for (int i = 0; i < 64; i++) {
		char name[16];

		snprintf(name, sizeof(name), "w%d", i);
		REPORT(name, .holds = i == 0);
	}
	for (;; rounds++) {
		struct warm_copy round[64];
		size_t count = 0;

		while ((round[count] = begin_next()).target)
			from_first += strcmp(round[count++].source->name, "w0") == 0;
		if (count == 0)
			break;
		for (copies += count; count > 0; count--)
			end_copy(round[count - 1].target->name, NULL, 1);
	}
	cr_assert_eq(copies, 63);
	cr_assert_eq(from_first, 2);
	cr_assert_eq(rounds, 7);
}

Test(warm_step, nodes_with_a_port_get_it_first_and_are_waited_for)
{
	REPORT("w0", .holds = true, .is_closed = true);
	REPORT("w1", .is_closed = true);
	REPORT("w2", .is_closed = true);
	REPORT("w3", .holds = false);
	expect_copy("w0", "w3");
	end_copy("w3", NULL, 1);
	expect_copy("w3", "w1");
	cr_assert_null(begin_next().target);
}

Test(warm_step, a_source_with_the_targets_labels_comes_first)
{
	REPORT("w0", .holds = true, .site = "site=a");
	REPORT("w1", .holds = true, .site = "site=b");
	REPORT("w2", .site = "site=b");
	expect_copy("w1", "w2");
}

Test(warm_step, the_first_node_sends_again_when_no_other_holder_is_left)
{
	REPORT("w0", .holds = true);
	REPORT("w1", .holds = true);
	REPORT("w2", .holds = false);
	history.first_node_sends = WARM_FIRST_NODE_SENDS;
	pass_time(10 * SECOND, "w1");
	expect_copy("w0", "w2");
}

Test(warm_step, a_node_that_joins_later_gets_it_from_another_than_the_first)
{
	REPORT("w0", .holds = true);
	REPORT("w1", .holds = true);
	REPORT("w2", .holds = true);
	REPORT("w3", .holds = false);
	expect_copy("w1", "w3");
}

Test(warm_step, a_failed_copy_is_tried_later_from_another_source_and_ever_more_seldom)
{
	REPORT("w0", .holds = true);
	REPORT("w1", .holds = true);
	const struct node *target = REPORT("w2", .holds = false);
	expect_copy("w0", "w2");
	end_copy("w2", "no", 0);
	cr_assert_null(begin_next().target);
	pass_time(SECOND, NULL);
	expect_copy("w1", "w2");
	end_copy("w2", "no", 0);
	pass_time(SECOND, NULL);
	cr_assert_null(begin_next().target);
	pass_time(SECOND, NULL);
	expect_copy("w0", "w2");
	end_copy("w2", "too slow", 5);
	cr_assert_eq(warm_attempts_on(&history, target)->failures, 0);
}

Test(warm_step, the_tenants_selector_binds_targets_and_sources)
{
	tenant.selector = (char *[]){"site=a"};
	tenant.n_selector = 1;
	put(RECORD_TENANT, "t", NULL, &tenant);
	REPORT("w0", .holds = true, .site = "site=b");
	REPORT("w1", .site = "site=b");
	REPORT("w2", .site = "site=a");
	cr_assert_null(begin_next().target);
	REPORT("w3", .holds = true, .site = "site=a");
	expect_copy("w3", "w2");
	end_copy("w2", NULL, 1);
	cr_assert_null(begin_next().target);
}

Test(warm_step, an_engine_of_another_layout_gets_no_copy)
{
	prefix.layout = 1;
	REPORT("w0", .holds = true);
	const struct node *other = REPORT("w1", .is_loaded = true, .layout = 2);
	cr_assert_null(begin_next().target);
	cr_assert_eq(warm_state_on(&prefix, other), WARM_OTHER_LAYOUT);
	cr_assert_not(warm_is_of_use(&cluster, &prefix, other));
	cr_assert(warm_is_of_use(&cluster, &prefix, REPORT("w1", .is_loaded = true, .layout = 1)));
	cr_assert_eq(warm_state_on(&prefix, HEAR_EMPTY("w2")), WARM_OLD_WORKER);
}

Test(warm_step, the_prefiller_is_the_fastest_replica_whose_blocks_the_chosen_nodes_can_read)
{
	static char *selector[] = {"w0"};

	cr_assert_null(warm_choose_prefiller(&cluster, &prefix));
	REPORT("w0", .is_loaded = true, .layout = 1, .speed = 10);
	REPORT("w1", .is_loaded = true, .layout = 1, .speed = 100);
	REPORT("w2", .is_loaded = true, .layout = 2, .speed = 1000);
	prefix.selector = selector;
	prefix.n_selector = 1;
	cr_assert_str_eq(warm_choose_prefiller(&cluster, &prefix)->name, "w1");
	selector[0] = "w2";
	cr_assert_str_eq(warm_choose_prefiller(&cluster, &prefix)->name, "w2");
}

Test(warm_step, an_old_worker_cannot_warm_with_any_engine)
{
	Kvy__ModelSpec spec = KVY__MODEL_SPEC__INIT;
	Kvy__Server server = KVY__SERVER__INIT;

	spec.server = &server;
	cr_assert_not(node_has_feature(HEAR_EMPTY("w0"), &spec, FEATURE_WARM));
	cr_assert(node_has_feature(REPORT("w1", .holds = false), &spec, FEATURE_WARM));
}

static enum warm_duty duty_at(int64_t unix_time)
{
	return warm_record_duty(&cluster, put(RECORD_WARM, "id", NULL, &prefix), now, unix_time);
}

Test(warm_step, a_record_ends_at_its_expiry_and_with_a_purge)
{
	cr_assert_eq(duty_at(999), WARM_LEAVE);
	cr_assert_eq(duty_at(1000), WARM_REMOVE);
	tenant.epoch++;
	put(RECORD_TENANT, "t", NULL, &tenant);
	cr_assert_eq(duty_at(0), WARM_REMOVE);
}

Test(warm_step, a_dead_frontends_prefix_is_adopted_only_if_it_is_kept)
{
	prefix.owner = "f2";
	cluster_hear_beacon(&cluster, "f2", now);
	cr_assert_eq(duty_at(1000), WARM_LEAVE);
	pass_time(MINUTE, NULL);
	cr_assert_eq(duty_at(0), WARM_ADOPT);
	prefix.kept = false;
	cr_assert_eq(duty_at(0), WARM_REMOVE);
}

#include "frontend/policy/split.h"
#include "base/message.h"
#include "fleet.h"

#include <criterion/criterion.h>

#define TEXT 16000 /* 4,000 tokens */
#define MBIT (1e6F / 8)
#define RAM 2

struct speed {
	float rate; /* of prefill */
	float pull_rate, relay_rate;
	uint32_t backlog_ms, requests, layout;
	bool closed, snapshots;
	Kvy__Replica__Health health;
};

static struct prefix_hashes prefixes;
static Kvy__Tenant tenant = KVY__TENANT__INIT;

static void replace_text(char **field, const char *text)
{
	Kvy__Holder holder = KVY__HOLDER__INIT;

	holder.node = (char *)text;
	Kvy__Holder *copy = message_clone(&holder);
	char *earlier = *field;
	*field = copy->node;
	copy->node = earlier;
	message_free(copy);
}

static void hear_speed(const char *node, struct speed speed)
{
	const struct fake_replica replicas[] = {
		{"m1", READY, .requests = speed.requests, .capacity = 2, .health = speed.health},
		{0}};
	Kvy__Heartbeat *heartbeat = make_heartbeat(node, replicas);
	Kvy__Load *load = heartbeat->replicas[0]->load;

	heartbeat->resources->runs_llama_server = true;
	replace_text(&heartbeat->resources->labels[0], *node == 'd' ? "site=dc" : "site=edge");
	replace_text(&heartbeat->data_url, speed.closed ? "" : "tcp://host:1");
	heartbeat->pull_rate = speed.pull_rate;
	heartbeat->relay_rate = speed.relay_rate;
	load->tokens_per_second = speed.rate;
	load->backlog_ms = speed.backlog_ms;
	load->layout = speed.layout + 1;
	load->snapshots = speed.snapshots;
	load->token_bytes = 23040;
	load->block_tokens = 64;
	cluster_hear_heartbeat(&cluster, node, heartbeat, now += MILLISECOND);
}

static void start(void)
{
	static const char text[TEXT];
	Kvy__Policy policy = KVY__POLICY__INIT;

	fleet_start();
	Kvy__Model *made = make_model("m1", 1), record = *made;
	policy.prefill_selector = (char *[]){"site=dc"};
	policy.n_prefill_selector = 1;
	record.policy = &policy;
	put(RECORD_MODEL, "m", NULL, &record);
	prefix_hash_text(&prefixes, &(struct digest){0}, text, TEXT);
	prefix_hash_set_model(&prefixes, made->spec_digest.data);
	prefixes.is_one_text = true;
	message_free(made);
	hear_speed("edge", (struct speed){.rate = 100});
	hear_speed("dc1", (struct speed){.rate = 500});
}

TestSuite(split, .init = start, .fini = fleet_finish);

static struct split_plan plan(void)
{
	const struct dispatch dispatch = {
		.prefixes = &prefixes,
		.tenant = &tenant,
		.endpoint = cluster_node(&cluster, "edge")->endpoints,
		.revision = model_target(model("m")),
	};

	return split_choose(&cluster, &dispatch, model("m"), now);
}

static const char *prefiller(void)
{
	return plan().prefiller ? plan().prefiller->node->name : "none";
}

static void hold(const char *node, size_t bytes)
{
	for (size_t i = 0; i < prefixes.count && prefixes.ends[i] <= bytes; i++)
		directory_note(cluster.directory,
		               &(struct directory_entry){prefixes.hashes[i], 0,
		                                         cluster_node(&cluster, node)->number,
		                                         RAM});
}

Test(split, takes_the_prefiller_that_would_finish_first)
{
	cr_assert_str_eq(prefiller(), "dc1");
	hear_speed("edge2", (struct speed){.rate = 90000});
	hear_speed("dc2", (struct speed){.rate = 2000});
	cr_assert_str_eq(prefiller(), "dc2", "only nodes of the prefill selector prefill");
	hear_speed("dc2", (struct speed){.rate = 2000, .backlog_ms = 20000, .requests = 1});
	cr_assert_str_eq(prefiller(), "dc1");
}

Test(split, needs_a_healthy_prefiller_with_room_and_the_same_layout)
{
	const struct speed unfit[] = {
		{.rate = 105},
		{.rate = 500, .backlog_ms = 40000, .requests = 1},
		{.rate = 500, .requests = 2},
		{.rate = 500, .layout = 1},
		{.rate = 500, .health = KVY__REPLICA__HEALTH__SILENT},
	};

	for (size_t i = 0; i < COUNT_OF(unfit); i++) {
		hear_speed("dc1", unfit[i]);
		cr_assert_str_eq(prefiller(), "none", "case %zu", i);
	}
}

Test(split, needs_a_link_that_is_quicker_than_the_decoder)
{
	hear_speed("edge",
	           (struct speed){.rate = 100, .pull_rate = 100 * MBIT, .relay_rate = MBIT});
	cr_assert_str_eq(prefiller(), "dc1");
	hear_speed("dc1", (struct speed){.rate = 500, .closed = true});
	cr_assert_str_eq(prefiller(), "none");
}

Test(split, is_only_for_what_nobody_holds)
{
	hold("edge", TEXT / 2);
	cr_assert_float_eq((double)plan().uncached_tokens, 2000, 64);
	hold("edge", TEXT);
	cr_assert_str_eq(prefiller(), "none");
}

Test(split, a_stall_costs_under_a_tenth_of_the_time_alone)
{
	cr_assert_gt(plan().patience, 1024 * MILLISECOND, "the time of one chunk");
	cr_assert_lt(plan().start + plan().patience, 4 * SECOND);
}

Test(split, allows_for_blocks_that_must_be_computed_again_for_want_of_a_snapshot)
{
	hear_speed("edge", (struct speed){.rate = 100, .snapshots = true});
	hear_speed("dc1", (struct speed){.rate = 500, .snapshots = true});
	hold("dc1", TEXT / 2);
	cr_assert_gt(plan().start, 4 * SECOND);
}

Test(split, is_for_one_prompt_of_text)
{
	static const struct {
		const char *body;
		bool is_one_text;
	} cases[] = {
		{"{\"prompt\":[1,2,3]}", true},
		{"{\"prompt\":[\"a\"]}", true},
		{"{\"messages\":[{\"content\":[{\"text\":\"a\"}]}]}", true},
		{"{\"prompt\":[\"a\",\"b\"]}", false},
		{"{\"messages\":[{\"content\":[{\"text\":\"a\"},{\"image_url\":{}}]}]}", false},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct prefix_hashes read;
		json_t *body = json_loads(cases[i].body, 0, NULL);

		prefix_hash_request(&read, &(struct digest){0}, body);
		prefixes.is_one_text = read.is_one_text;
		cr_assert_str_eq(prefiller(), cases[i].is_one_text ? "dc1" : "none", "case %zu", i);
		json_decref(body);
	}
}

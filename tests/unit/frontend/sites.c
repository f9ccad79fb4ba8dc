/* Roles, preferences, hardware and old workers, as dispatch and scaling see them. */
#include "base/message.h"
#include "base/words.h"
#include "fleet.h"
#include "frontend/policy/dispatch.h"
#include "frontend/policy/drain.h"
#include "frontend/policy/features.h"
#include "frontend/policy/prefillers.h"
#include "frontend/policy/scale.h"
#include "frontend/state/roles.h"
#include "model/room.h"

#include <criterion/criterion.h>
#include <stdio.h>

#define M1 ((struct fake_replica){"m1", READY, .gib = 1, .capacity = 2})
#define NOTHING ((struct fake_replica){0})

struct traits {
	const char *labels;
	bool is_old, is_integrated;
	uint32_t cpus;
	uint64_t gpu_gib, free_gib;
	float prefill, decode; /* as measured for m */
	uint64_t saturated_ms;
};

static struct dispatch request;
static Kvy__Tenant tenant = KVY__TENANT__INIT;
static struct error error;

static void start(void)
{
	static uint8_t id[16];

	fleet_start();
	add_model("m1", 1, NULL);
	tenant.id = (ProtobufCBinaryData){sizeof(id), id};
	request = (struct dispatch){.tenant = &tenant, .path = "/v1/completions", .is_json = true};
}

TestSuite(sites, .init = start, .fini = fleet_finish);

static void set_labels(char ***items, size_t *count, const char *text)
{
	struct words labels = {0};

	words_finish(&(struct words){*items, *count});
	words_add_list(&labels, text);
	*items = labels.items;
	*count = labels.count;
}

static struct node *hear_all(const char *name, struct traits traits,
                             const struct fake_replica *replicas)
{
	Kvy__Heartbeat *base = make_heartbeat(name, replicas), heartbeat = *base;
	Kvy__FreeMemory free_memory = KVY__FREE_MEMORY__INIT;
	Kvy__Speed speed = KVY__SPEED__INIT, *speeds = &speed;
	uint64_t gpu = traits.gpu_gib * GIB;

	set_labels(&base->resources->labels, &base->resources->n_labels, traits.labels);
	Kvy__Resources resources = *base->resources;
	resources.runs_llama_server = !traits.is_old;
	resources.integrated = traits.is_integrated;
	resources.cpus = traits.cpus;
	resources.gpu_memory = &gpu;
	resources.n_gpu_memory = gpu > 0;
	heartbeat.resources = &resources;
	free_memory.host = traits.free_gib * GIB;
	heartbeat.free_memory = traits.free_gib ? &free_memory : NULL;
	speed.spec = spec_tag(model("m")->spec_digest);
	speed.prefill = traits.prefill;
	speed.decode = traits.decode;
	heartbeat.speeds = &speeds;
	heartbeat.n_speeds = traits.prefill > 0;
	if (base->n_replicas)
		base->replicas[0]->saturated_ms = traits.saturated_ms;
	struct node *node = cluster_hear_heartbeat(&cluster, name, message_clone(&heartbeat),
	                                           now += MILLISECOND);
	message_free(base);
	return node;
}

#define NODE(name, replica, ...)                                                                   \
	hear_all(name, (struct traits){__VA_ARGS__}, (const struct fake_replica[]){replica, {0}})
#define REPLICA(...) ((struct fake_replica){__VA_ARGS__})

static Kvy__Policy *select_nodes(const char *selector, const char *prefill_selector)
{
	Kvy__Policy *policy = model("m")->policy;

	set_labels(&policy->selector, &policy->n_selector, selector);
	set_labels(&policy->prefill_selector, &policy->n_prefill_selector, prefill_selector);
	return policy;
}

static const char *plan(void)
{
	struct actions actions = {0};

	pass_time(MILLISECOND, NULL);
	scale_plan(&cluster, now, &actions);
	return carry_out(&actions);
}

/* The node that gets a new request and then the actions, or else why it failed. */
static const char *ask(void)
{
	static char text[512];
	struct dispatch copy = request;
	struct actions actions = {0};
	enum dispatch_result result =
		dispatch_poll(&cluster, &copy, model("m"), now, &actions, &error);
	const char *done = carry_out(&actions);

	if (result == DISPATCH_READY) {
		snprintf(text, sizeof(text), "%s%s%.200s", copy.node->name, *done ? ", " : "",
		         done);
		return text;
	}
	return result == DISPATCH_QUEUED    ? "queued"
	       : result == DISPATCH_PENDING ? done
	                                    : error.message;
}

static void prefer(const char *text)
{
	cr_assert(preference_parse(&request.preferred, text, &error), "%s", error.message);
}

Test(sites, a_role_follows_from_both_selectors)
{
	Kvy__Policy *policy = select_nodes("s=1", "p=1");
	const struct node *both = NODE("w1", NOTHING, .labels = "s=1,p=1");
	const struct node *old = NODE("w2", NOTHING, .labels = "s=1,p=1", .is_old = true);

	cr_assert_eq(node_role(both, model("m")), REPLICA_SERVES_AND_PREFILLS);
	cr_assert_eq(node_role(old, model("m")), REPLICA_SERVES);
	cr_assert_eq(node_role(NODE("w3", NOTHING, .labels = "p=1"), model("m")), REPLICA_PREFILLS);
	cr_assert_eq(node_role(NODE("w4", NOTHING, .labels = ""), model("m")), REPLICA_UNSELECTED);
	policy->prefill_only = true;
	cr_assert_eq(node_role(both, model("m")), REPLICA_PREFILLS);
	cr_assert_eq(node_role(old, model("m")), REPLICA_UNSELECTED);
}

Test(sites, a_replica_that_only_prefills_answers_only_when_it_is_named)
{
	select_nodes("s=1", "p=1");
	NODE("w1", M1, .labels = "p=1");
	cr_assert(strstr(ask(), "w1 only prefills for it"));
	NODE("w2", NOTHING, .labels = "s=1");
	prefer("p=1");
	cr_assert_str_eq(ask(), "load m on w2");
	strcpy(request.pinned, "w1");
	cr_assert_str_eq(ask(), "w1");
}

Test(sites, a_served_model_gets_one_prefiller_beyond_its_maximum_and_more_under_load)
{
	select_nodes("s=1", "p=1")->max_replicas = 1;
	NODE("w2", NOTHING, .labels = "p=1");
	NODE("w3", NOTHING, .labels = "p=1", .gpu_gib = 80);
	cr_assert_str_eq(plan(), "");
	NODE("w1", M1, .labels = "s=1");
	cr_assert_str_eq(plan(), "load m on w3");
	NODE("w3", M1, .labels = "p=1");
	cr_assert_str_eq(plan(), "");
	NODE("w3", M1, .labels = "p=1", .saturated_ms = 3000);
	cr_assert_str_eq(plan(), "load m on w2");
}

Test(sites, an_idle_prefiller_stays_as_long_as_a_replica_serves)
{
	const struct fake_replica idle = {"m1", READY, .idle_ms = 5000};

	select_nodes("s=1", "p=1")->idle_ms = 1000;
	NODE("w1", M1, .labels = "s=1");
	NODE("w2", idle, .labels = "p=1");
	cr_assert_str_eq(plan(), "");
	NODE("w2", idle, .labels = "s=1,p=1");
	cr_assert_str_eq(plan(), "");
	NODE("w1", NOTHING, .labels = "s=1");
	cr_assert_str_eq(plan(), "unload m on w2");
	NODE("w2", idle, .labels = "p=1");
	cr_assert_str_eq(plan(), "unload m on w2");
}

Test(sites, a_prefiller_evicts_nothing_and_leaves_freed_room_to_whoever_freed_it)
{
	select_nodes("s=1", "p=1");
	add_model("n1", NODE_GIB, NULL);
	NODE("w1", M1, .labels = "s=1");
	NODE("w2", REPLICA("n1", READY, NODE_GIB, .idle_ms = 9000), .labels = "p=1");
	cr_assert_str_eq(plan(), "");
	cr_assert_not(prefillers_check(&cluster, model("m"), now, &error));
	cr_assert(
		strstr(error.message, "no node can prefill for model m: w2 has 0 B of memory free"),
		"%s", error.message);
	NODE("w2", NOTHING, .labels = "p=1");
	cr_assert_str_eq(plan(), "");
	pass_time(5 * SECOND, NULL);
	cr_assert_str_eq(plan(), "load m on w2");
	cluster.old_frontend_heard = now;
	cr_assert_str_eq(plan(), "");
}

Test(sites, a_prefiller_takes_no_turn_in_an_update_and_goes_last)
{
	const struct fake_replica old = {"m1", READY, .gib = 6}, new = {"m2", READY, .gib = 6};

	select_nodes("s=1", "p=1");
	NODE("w1", old, .labels = "p=1");
	NODE("w2", old, .labels = "s=1");
	add_model("m2", 6, NULL);
	cr_assert_str_eq(plan(), "");
	cr_assert_str_eq(plan(), "load m on w2");
	NODE("w2", new, .labels = "s=1");
	cr_assert_str_eq(plan(), "unload m on w1");
	NODE("w1", NOTHING, .labels = "p=1");
	pass_time(5 * SECOND, NULL);
	cr_assert_str_eq(plan(), "");
	cr_assert_null(model("m")->previous);
	cr_assert_str_eq(plan(), "load m on w1");
}

Test(sites, a_prefiller_is_no_replacement_for_a_drained_replica)
{
	struct node *node = NODE("w1", M1, .labels = "s=1");
	struct actions actions = {0};
	struct drain_plan drain;

	select_nodes("s=1", "p=1");
	NODE("w2", M1, .labels = "p=1");
	NODE("w3", NOTHING, .labels = "s=1");
	node->draining = true;
	cr_assert(drain_plan(&cluster, node, now, &drain, &actions, &error));
	cr_assert_str_eq(carry_out(&actions), "load m on w3");
}

Test(sites, a_halt_leaves_a_node_outside_the_selector_one_revision)
{
	NODE("w1", M1, .labels = "");
	add_model("m2", 1, NULL);
	model("m")->halted = xstrdup("it failed");
	select_nodes("s=1", NULL);
	hear_all("w1", (struct traits){0},
	         (const struct fake_replica[]){M1, {"m0", READY, .gib = 1}, {0}});
	cr_assert_str_eq(plan(), "load m on w1");
}

Test(sites, all_follows_the_nodes_of_the_selector_and_keeps_idle_replicas)
{
	Kvy__Policy *policy = select_nodes("s=1", NULL);

	policy->min_replicas_all = true;
	policy->min_replicas = MAX_NODES;
	policy->idle_ms = 1;
	NODE("w1", REPLICA("m1", READY, .idle_ms = 5000), .labels = "s=1");
	NODE("w2", NOTHING, .labels = "");
	cr_assert_str_eq(plan(), "");
	NODE("w2", NOTHING, .labels = "s=1");
	cr_assert_str_eq(plan(), "load m on w2");
	cr_assert_eq(model_min_replicas(&cluster, model("m")), 2);
	policy->min_replicas = 1; /* as a frontend of 0.1.0 sets it */
	cr_assert_str_eq(plan(), "");
}

Test(sites, a_preference_is_read_as_typed_or_refused)
{
	prefer(" Site = Lab-2 , gpu=H100,");
	cr_assert(preference_matches(&request.preferred,
	                             NODE("w1", M1, .labels = "gpu=h100,site=lab-2")));
	cr_assert_not(preference_matches(&request.preferred, NODE("w1", M1, .labels = "gpu=h100")));
	prefer(" ");
	cr_assert_not(preference_matches(&request.preferred, cluster.nodes));
	cr_assert_not(preference_parse(&request.preferred, "lab-2", &error));
	cr_assert_not(preference_parse(&request.preferred, "a=1,b=1,c=1,d=1,e=1", &error));
}

Test(sites, a_preferred_replica_is_used_while_it_is_healthy_and_has_room)
{
	struct fake_replica near = M1, full = M1;

	prefer("s=1");
	NODE("w1", M1, .labels = "");
	near.requests = 1;
	full.requests = 2;
	NODE("w2", near, .labels = "s=1");
	cr_assert_str_eq(ask(), "w2");
	NODE("w2", full, .labels = "s=1");
	cr_assert_str_eq(ask(), "w1");
	near.health = KVY__REPLICA__HEALTH__SILENT;
	NODE("w2", near, .labels = "s=1");
	cr_assert_str_eq(ask(), "w1");
}

Test(sites, a_tenants_selector_outweighs_its_preference)
{
	Kvy__Node member = KVY__NODE__INIT;
	char *label = "region=eu";

	member.name = "w1";
	member.labels = tenant.selector = &label;
	member.n_labels = tenant.n_selector = 1;
	put(RECORD_NODE, "w1", NULL, &member);
	model("m")->policy->max_replicas = 3;
	prefer("s=1");
	NODE("w1", M1, .labels = "");
	NODE("w2", NOTHING, .labels = "s=1");
	cr_assert_str_eq(ask(), "w1");
	NODE("w2", M1, .labels = "s=1");
	cr_assert_str_eq(ask(), "w1");
}

Test(sites, a_preference_places_the_first_replica_and_one_more_within_the_maximum)
{
	prefer("s=1");
	NODE("w1", NOTHING, .gpu_gib = 80);
	NODE("w2", NOTHING, .labels = "s=1");
	cr_assert_str_eq(ask(), "load m on w2");
	NODE("w1", M1, .gpu_gib = 80);
	cr_assert_str_eq(ask(), "w1");
	model("m")->policy->max_replicas = 1;
	cr_assert_str_eq(ask(), "w1");
	model("m")->policy->max_replicas = 3;
	cr_assert_str_eq(ask(), "w1, load m on w2");
	NODE("w3", NOTHING, .labels = "s=1");
	put_job("w2", "m1", NULL);
	cr_assert_str_eq(ask(), "w1");
}

Test(sites, unmeasured_hardware_is_ranked_by_its_kind)
{
	NODE("w1", NOTHING, .cpus = 2);
	NODE("w2", NOTHING, .cpus = 192);
	cr_assert_str_eq(ask(), "load m on w2");
	NODE("w3", NOTHING, .gpu_gib = 8, .is_integrated = true);
	cr_assert_str_eq(ask(), "load m on w3");
	NODE("w4", NOTHING, .gpu_gib = 16);
	cr_assert_str_eq(ask(), "load m on w4");
	NODE("w5", NOTHING, .gpu_gib = 80);
	cr_assert_str_eq(ask(), "load m on w5");
	model("m")->spec->gpu_layers = xstrdup("0");
	cr_assert_str_eq(ask(), "load m on w2");
}

Test(sites, a_measured_speed_counts_for_every_node_of_its_kind)
{
	add_model("n1", 1, NULL);
	NODE("w1", NOTHING, .gpu_gib = 16, .prefill = 100, .decode = 10);
	NODE("w2", REPLICA("n1", READY, .gib = 1), .cpus = 64, .prefill = 400, .decode = 30);
	NODE("w3", NOTHING, .cpus = 64);
	cr_assert_str_eq(ask(), "load m on w3");
	NODE("w2", NOTHING, .cpus = 64, .prefill = 400, .decode = 1);
	cr_assert_str_eq(ask(), "load m on w1");
	NODE("w4", NOTHING, .gpu_gib = 80);
	cr_assert_str_eq(ask(), "load m on w4");
}

Test(sites, a_node_that_is_short_of_measured_memory_evicts_or_comes_last)
{
	model("m")->spec->memory = 4 * GIB;
	add_model("n1", 3, NULL);
	NODE("w1", NOTHING, .cpus = 64, .free_gib = 2);
	cr_assert_str_eq(ask(), "load m on w1");
	NODE("w2", REPLICA("n1", READY, 3, .idle_ms = 5000), .free_gib = 2);
	cr_assert_str_eq(ask(), "unload n on w2");
	NODE("w2", REPLICA("n1", KVY__REPLICA__PHASE__STOPPING, .gib = 3), .free_gib = 2);
	cr_assert_str_eq(ask(), "load m on w2");
	NODE("w2", REPLICA("n1", LOADING, .gib = 3), .free_gib = 5);
	cr_assert_str_eq(ask(), "load m on w2", "a loading replica is not counted twice");
}

Test(sites, a_request_that_an_old_worker_cannot_serve_goes_elsewhere)
{
	NODE("w1", M1, .is_old = true);
	cr_assert_str_eq(ask(), "w1");
	request.feature = "tools";
	cr_assert(strstr(ask(), "w1 runs a kvyard that is too old for tools"));
	NODE("w2", NOTHING, .is_old = false);
	cr_assert_str_eq(ask(), "load m on w2");
	NODE("w2", REPLICA("m1", READY, .requests = 9), .is_old = false);
	cr_assert_str_eq(ask(), "w2");
}

Test(sites, an_embedding_model_is_not_placed_on_an_old_worker)
{
	NODE("w1", NOTHING, .is_old = true);
	model("m")->spec->pools = true;
	cr_assert(strstr(ask(), "too old for embedding"));
}

Test(sites, only_values_that_ask_for_something_need_a_newer_engine)
{
	static const char *const cases[][2] = {
		{"{\"tools\": [], \"tool_choice\": \"auto\", \"n\": 1, \"logprobs\": null}", ""},
		{"{\"messages\": [{\"content\": [{\"type\": \"text\"}]}, 7]}", ""},
		{"{\"tools\": [{}]}", "tools"},
		{"{\"messages\": [{\"role\": \"tool\"}]}", "tools"},
		{"{\"messages\": [{\"content\": [{\"type\": \"image_url\"}]}]}",
	         "images and other media"},
		{"{\"response_format\": {\"type\": \"json_object\"}}", "structured output"},
		{"{\"logprobs\": 0}", "logprobs"},
		{"{\"prompt\": [1, 2]}", ""},
		{"{\"prompt\": [\"a\", \"b\"]}", "several prompts"},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		json_t *body = json_loads(cases[i][0], 0, NULL);
		const char *feature = feature_of_body(body);

		cr_assert_not_null(body);
		cr_assert_str_eq(feature ? feature : "", cases[i][1], "%s", cases[i][0]);
		json_decref(body);
	}
}

/* Whether a tenant's request goes to a replica now, stands by on its worker, or waits. */
#include "fleet.h"
#include "frontend/policy/dispatch.h"
#include "frontend/policy/scale.h"
#include "model/fair_queue.h"

#include <criterion/criterion.h>

static uint8_t ids[2][TENANT_ID_SIZE] = {{1}, {2}};
static Kvy__Tenant tenants[2];
static struct prefix_hashes prefixes;

static void start(void)
{
	static const char text[32 * PREFIX_STEP];

	fleet_start();
	for (size_t i = 0; i < COUNT_OF(tenants); i++) {
		kvy__tenant__init(&tenants[i]);
		tenants[i].id = (ProtobufCBinaryData){TENANT_ID_SIZE, ids[i]};
	}
	prefix_hash_text(&prefixes, &(struct digest){0}, text, sizeof(text));
	add_model("m1", 6, NULL);
}

TestSuite(queue, .init = start, .fini = fleet_finish);

static struct dispatch request_of(size_t tenant)
{
	return (struct dispatch){.tenant = &tenants[tenant],
	                         .path = "/v1/completions",
	                         .is_json = true,
	                         .prefixes = &prefixes};
}

/* The node that gets the request, "queued", or the actions that it waits for. */
static const char *poll_for(struct dispatch *request)
{
	struct actions actions = {0};
	struct error error;
	enum dispatch_result result =
		dispatch_poll(&cluster, request, model("m"), now, &actions, &error);
	const char *done = carry_out(&actions);

	if (result == DISPATCH_READY)
		return request->node->name;
	return result == DISPATCH_QUEUED ? "queued" : done;
}

static struct replica_endpoint *endpoint_of(const char *node)
{
	return cluster_node(&cluster, node)->endpoints;
}

static void set_own_requests(const char *node, unsigned count)
{
	endpoint_of(node)->candidate.own = count;
}

static void hold_prefix(const char *node)
{
	prefix_hash_set_model(&prefixes, model("m")->spec_digest.data);
	for (size_t i = 0; i < prefixes.count; i++)
		directory_note(cluster.directory,
		               &(struct directory_entry){prefixes.hashes[i], 0,
		                                         cluster_node(&cluster, node)->number, 1});
}

Test(queue, a_request_waits_until_any_replica_has_room)
{
	struct dispatch request = request_of(0);

	HEAR("w1", {"m1", READY, .capacity = 2});
	set_own_requests("w1", 2);
	cr_assert_str_eq(poll_for(&request), "queued");
	cr_assert_null(request.awaited);
	HEAR("w2", {"m1", READY, .capacity = 2});
	cr_assert_str_eq(poll_for(&request), "w2");
	cr_assert_not(request.is_standby);
	cr_assert_eq(request.uncached_tokens, prefixes.size / 4);
	set_own_requests("w1", 0);
}

Test(queue, a_worker_of_the_first_release_is_never_full)
{
	struct dispatch request = request_of(0);

	HEAR("w1", {"m1", READY, .requests = 500});
	cr_assert_str_eq(poll_for(&request), "w1");
	cr_assert_not(request.is_standby);
}

Test(queue, each_tenant_has_a_few_standbys_where_another_frontend_has_requests)
{
	struct dispatch loud = request_of(0), quiet = request_of(1);
	size_t sent = 0;

	HEAR("w1", {"m1", READY, .requests = 2, .capacity = 2});
	for (; strcmp(poll_for(&loud), "w1") == 0; sent++) {
		cr_assert(loud.is_standby);
		endpoint_add_standby(loud.endpoint, ids[0]);
	}
	cr_assert_eq(sent, 3);
	cr_assert_str_eq(poll_for(&quiet), "w1");
	endpoint_remove_standby(quiet.endpoint, ids[0]);
	cr_assert_str_eq(poll_for(&loud), "w1");
}

Test(queue, a_request_goes_back_to_a_node_where_it_failed_while_the_others_are_full)
{
	struct dispatch request = request_of(0);

	HEAR("w1", {"m1", READY, .capacity = 2});
	cr_assert_str_eq(poll_for(&request), "w1");
	dispatch_back_off(&request, now);
	HEAR("w2", {"m1", READY, .capacity = 2});
	set_own_requests("w2", 2);
	for (int i = 0; i < 3; i++) {
		now += SECOND;
		cr_assert_str_eq(poll_for(&request), "queued");
	}
	cr_assert_str_eq(poll_for(&request), "w1");
	set_own_requests("w2", 0);
}

static bool is_recalled(struct dispatch *request, kvy_duration waited)
{
	return dispatch_recall(&cluster, request, model("m"), waited, now);
}

Test(queue, a_standby_is_recalled_once_another_replica_has_room)
{
	struct dispatch request = request_of(0);

	HEAR("w1", {"m1", READY, .requests = 2, .capacity = 2});
	cr_assert_str_eq(poll_for(&request), "w1");
	HEAR("w2", {"m1", READY, .requests = 2, .capacity = 2});
	cr_assert_not(is_recalled(&request, MINUTE), "it would only stand by there");
	HEAR("w2", {"m1", READY, .requests = 1, .capacity = 2});
	cr_assert_not(is_recalled(&request, SECOND / 2));
	cr_assert(is_recalled(&request, SECOND));
	cr_assert_str_eq(request.node->name, "w2");
	cr_assert_not(request.is_standby);
}

Test(queue, a_standby_stays_with_its_prefix_while_that_is_quicker)
{
	struct dispatch request = request_of(0);

	HEAR("w1", {"m1", READY, .requests = 2, .capacity = 2});
	HEAR("w2", {"m1", READY, .capacity = 2});
	hold_prefix("w1");
	cr_assert_str_eq(poll_for(&request), "w1");
	cr_assert_not(is_recalled(&request, 3 * SECOND));
	cr_assert(is_recalled(&request, 5 * SECOND));
}

Test(queue, a_request_waits_for_its_prefix_while_that_is_quicker)
{
	struct dispatch request = request_of(0), later = request_of(0);

	HEAR("w1", {"m1", READY, .capacity = 2});
	HEAR("w2", {"m1", READY, .capacity = 2});
	hold_prefix("w1");
	set_own_requests("w1", 2);
	cr_assert_str_eq(poll_for(&request), "queued");
	cr_assert_eq(request.awaited, endpoint_of("w1"));

	endpoint_of("w1")->candidate.awaiting = 30;
	cr_assert_str_eq(poll_for(&later), "w2", "the line for the holder is too long");
	endpoint_of("w1")->candidate.awaiting = 0;

	/* The prefill that the holder saves takes about 2 s. */
	now += 3 * SECOND;
	cr_assert_str_eq(poll_for(&request), "queued");
	now += 2 * SECOND;
	cr_assert_str_eq(poll_for(&request), "w2");
	set_own_requests("w1", 0);
}

Test(queue, a_backlog_on_the_frontend_adds_a_replica)
{
	struct actions actions = {0};

	model("m")->policy->max_replicas = 2;
	HEAR("w1", {"m1", READY, .capacity = 2});
	HEAR_EMPTY("w2");
	set_own_requests("w1", 2);
	endpoint_note_backlog(endpoint_of("w1"), true, now);
	pass_time(SECOND, NULL);
	scale_plan(&cluster, now, &actions);
	cr_assert_str_eq(carry_out(&actions), "");
	pass_time(2 * SECOND, NULL);
	scale_plan(&cluster, now, &actions);
	cr_assert_str_eq(carry_out(&actions), "load m on w2");
	set_own_requests("w1", 0);
}

Test(queue, a_pinned_request_evicts_no_model_that_another_tenant_uses)
{
	struct dispatch other = request_of(0), user = request_of(1), unpinned = request_of(0);

	add_model("n1", 6, NULL);
	HEAR("w1", {"n1", READY, 6, .idle_ms = 30000, .recent_tenant = tenant_tag(ids[1])});
	strcpy(other.pinned, "w1");
	strcpy(user.pinned, "w1");
	cr_assert_str_eq(poll_for(&other), "");
	pass_time(3 * SECOND, NULL);
	cr_assert_str_eq(poll_for(&other), "");
	cr_assert_str_eq(poll_for(&user), "unload n on w1");
	cr_assert_str_eq(poll_for(&unpinned), "unload n on w1");
}

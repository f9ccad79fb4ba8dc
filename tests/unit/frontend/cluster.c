#include "base/message.h"
#include "fleet.h"

#include <criterion/criterion.h>

TestSuite(cluster, .init = fleet_start, .fini = fleet_finish);

/* A heartbeat of w1, half a second after the last of any. */
static bool is_believed(uint64_t boot, uint64_t instance, int64_t started)
{
	Kvy__Heartbeat *heartbeat = make_heartbeat("w1", NULL);

	heartbeat->boot = boot;
	heartbeat->instance = instance;
	heartbeat->started = started;
	now += SECOND / 2;
	return cluster_hear_heartbeat(&cluster, "w1", heartbeat, now) != NULL;
}

static uint64_t named_duplicate(void)
{
	for (size_t i = 0; i < cluster.event_count; i++)
		if (cluster.events[i].kind == NODE_DUPLICATED)
			return cluster.events[i].boot;
	return 0;
}

Test(cluster, a_silent_node_goes_offline_after_four_seconds)
{
	const struct node *node = HEAR_EMPTY("w1");

	pass_time(4 * SECOND, "w1");
	cr_assert(node->online);
	pass_time(SECOND, "w1");
	cr_assert_not(node->online);
	cr_assert_eq(cluster.events[cluster.event_count - 1].kind, NODE_WENT_OFFLINE);
}

Test(cluster, a_pause_of_the_frontend_is_nobodys_silence)
{
	const struct node *node = HEAR_EMPTY("w1");

	cluster_hear_beacon(&cluster, "f2", now);
	now += MINUTE;
	cluster_tick(&cluster, &(struct nats_status){.connected = true}, now);
	cr_assert(node->online);
	cr_assert_not(cluster_is_known(&cluster, now));
	pass_time(4 * SECOND, NULL);
	cr_assert_not(cluster_frontend_is_dead(&cluster, "f2", now));
	pass_time(5 * SECOND, NULL);
	cr_assert(cluster_frontend_is_dead(&cluster, "f2", now));
	cr_assert_null(cluster_other_frontend(&cluster, NULL, 0));
}

Test(cluster, the_later_of_two_live_workers_is_named)
{
	cr_assert(is_believed(1, 1, 100));
	cr_assert_not(is_believed(2, 2, 200));
	cr_assert_eq(named_duplicate(), 0);
	cr_assert(is_believed(1, 1, 100));
	cr_assert_not(is_believed(2, 2, 200));
	cr_assert_eq(named_duplicate(), 2);
}

Test(cluster, it_is_named_also_by_a_frontend_that_heard_it_first)
{
	cr_assert(is_believed(2, 2, 200));
	cr_assert_not(is_believed(1, 1, 100));
	cr_assert(is_believed(2, 2, 200));
	cr_assert(is_believed(1, 1, 100));
	cr_assert_eq(named_duplicate(), 2);
}

Test(cluster, a_restart_is_no_duplicate)
{
	cr_assert(is_believed(1, 1, 100));
	cr_assert(is_believed(2, 1, 200), "in the same directory");
	for (int i = 0; i < 4; i++)
		cr_assert_not(is_believed(3, 3, 300));
	cr_assert(is_believed(3, 3, 300), "on another host, once the first is silent");
	cr_assert_eq(named_duplicate(), 0);
}

static void put_tenant(const char *name, uint8_t id, const char *key)
{
	uint8_t bytes[TENANT_ID_SIZE] = {id};
	struct digest digest = digest_of(key, strlen(key));
	Kvy__Tenant tenant = KVY__TENANT__INIT;

	tenant.name = (char *)name;
	tenant.id = (ProtobufCBinaryData){sizeof(bytes), bytes};
	tenant.key_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	put(RECORD_TENANT, name, NULL, &tenant);
}

static bool opens(const char *key)
{
	struct digest digest = digest_of(key, strlen(key));

	return tenant_by_key(&cluster.tenants, &digest) != NULL;
}

Test(cluster, the_tenant_index_follows_keys_and_lists_changes)
{
	const struct tenant_index *index = &cluster.tenants;

	put_tenant("a", 1, "first");
	put_tenant("a", 1, "second");
	cr_assert(opens("second") && !opens("first"));
	put_tenant("a", 2, "third");
	cr_assert_eq(index->changes, 4, "a new tenant of the same name also removes the old one");
	cr_assert_null(tenant_by_id(index, tenant_changed_id(index, 2)));
	cr_assert_not_null(tenant_by_id(index, tenant_changed_id(index, 3)));
	put(RECORD_TENANT, "a", NULL, NULL);
	cr_assert_not(opens("third"));
	for (int i = 0; i < TENANT_CHANGES_KEPT; i++)
		put_tenant("b", 3, "key");
	cr_assert(tenant_change_is_kept(index, 5) && !tenant_change_is_kept(index, 4));
}

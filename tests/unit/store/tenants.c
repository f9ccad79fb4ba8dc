#include "expect.h"
#include "faults.h"

#include <errno.h>
#include <limits.h>

TestSuite(tenants, .fini = finish);

static void put_many(struct block block, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++, block.id++)
		expect(rig_put(&rig, block, NULL), KVY_OK);
}

static uint32_t count_held(struct block block, uint32_t count)
{
	uint32_t held = 0;

	for (uint32_t i = 0; i < count; i++, block.id++)
		held += rig_lookup(&rig, block, NULL) == KVY_OK;
	return held;
}

static void limit_first_tenant(struct store_tenant_limits limits)
{
	struct store_tenant_limits tenants[] = {limits, {.owner = rig_owner(1, 0)}};

	tenants[0].owner = rig_owner(0, limits.owner.epoch);
	rig_set_tenants(&rig, tenants, COUNT_OF(tenants));
}

static const struct block ours = {.size = PAGE};
static const struct block theirs = {.size = PAGE, .tenant = 1};

Test(tenants, one_at_its_quota_evicts_only_its_own_blocks)
{
	start(30 * PAGE, 0);
	limit_first_tenant((struct store_tenant_limits){.max_bytes = 10 * PAGE});
	put_many(theirs, 20);
	put_many(ours, 100);
	cr_assert_eq(count_held(ours, 100), 10);
	cr_assert_eq(count_held(theirs, 20), 20);
	expect(rig_put(&rig, (struct block){200, .size = 11 * PAGE}, NULL), KVY_QUOTA_EXCEEDED);
	cr_assert_eq(count_held(ours, 100), 10);
}

Test(tenants, a_quota_covers_both_tiers_and_applies_when_it_is_lowered)
{
	start(4 * PAGE, MIB);
	limit_first_tenant((struct store_tenant_limits){.max_bytes = 10 * PAGE});
	put_many((struct block){.size = PAGE, .durable = true}, 30);
	cr_assert_eq(count_held(ours, 30), 10);
	limit_first_tenant((struct store_tenant_limits){.max_bytes = 3 * PAGE});
	cr_assert_eq(count_held(ours, 30), 3);
	AWAIT(rig_count_files(&rig) == 3);
}

Test(tenants, pins_and_writers_are_refused_past_their_quota_until_one_ends)
{
	struct store_write *write;
	struct store_pin *pin;

	start(MIB, 0);
	limit_first_tenant((struct store_tenant_limits){.max_pins = 1, .max_writers = 1});
	expect(rig_reserve(&rig, ours, &write), KVY_OK);
	expect(rig_put(&rig, ours, NULL), KVY_QUOTA_EXCEEDED);
	put_many(theirs, 1);
	store_abort(rig.store, write);
	put_many(ours, 1);
	expect(rig_pin(&rig, ours, 0, &pin), KVY_OK);
	expect(rig_get(&rig, ours, 0), KVY_QUOTA_EXCEEDED);
	expect(rig_get(&rig, theirs, 0), KVY_OK);
	store_release(rig.store, pin);
	expect(rig_get(&rig, ours, 0), KVY_OK);
}

Test(tenants, a_flood_takes_only_what_another_holds_above_its_share)
{
	start(100 * PAGE, 0);
	put_many(theirs, 100);
	put_many(ours, 1000);
	cr_assert_eq(count_held(theirs, 100), 50);
	cr_assert_eq(count_held(ours, 1000), 50);
}

Test(tenants, a_flood_of_reservations_cannot_push_another_below_its_share)
{
	struct store_write *writes[100];
	uint32_t count = 0;

	start(100 * PAGE, 0);
	put_many(theirs, 30);
	while (rig_reserve(&rig, (struct block){count, .size = PAGE}, &writes[count]) == KVY_OK)
		count++;
	cr_assert_eq(count, 70);
	cr_assert_eq(count_held(theirs, 30), 30);
	while (count)
		store_abort(rig.store, writes[--count]);
}

Test(tenants, pins_and_reservations_leave_room_for_another_unless_there_is_none)
{
	struct block on_disk = {.size = PAGE, .tenant = 1, .durable = true};
	struct store_tenant_limits alone = {.owner = rig_owner(0, 0)};
	struct store_write *write;
	struct store_pin *pins[8];

	start(8 * PAGE, MIB);
	put_many(on_disk, 1);
	put_many((struct block){.size = PAGE, .durable = true}, 8);
	rig_start(&rig);
	expect(rig_get(&rig, (struct block){6, .size = PAGE}, 0), KVY_OK);
	expect(rig_reserve(&rig, (struct block){99, .size = 2 * PAGE}, &write), KVY_OK);
	for (uint32_t id = 0; id < 4; id++)
		expect(rig_pin(&rig, (struct block){id, .size = PAGE}, 0, &pins[id]), KVY_OK);
	expect(rig_get(&rig, (struct block){6, .size = PAGE}, 0), KVY_NO_SPACE);
	expect(rig_get(&rig, (struct block){7, .size = PAGE}, 0), KVY_NO_SPACE);
	expect(rig_put(&rig, (struct block){98, .size = PAGE}, NULL), KVY_NO_SPACE);
	expect(rig_get(&rig, ours, 0), KVY_OK);
	expect(rig_get(&rig, theirs, 0), KVY_OK);
	expect(rig_put(&rig, (struct block){1, .size = PAGE, .tenant = 1}, NULL), KVY_OK);

	store_abort(rig.store, write);
	rig_set_tenants(&rig, &alone, 1);
	for (uint32_t id = 4; id < 8; id++)
		expect(rig_pin(&rig, (struct block){id, .size = PAGE}, 0, &pins[id]), KVY_OK);
	for (uint32_t id = 0; id < 8; id++)
		store_release(rig.store, pins[id]);
}

Test(tenants, the_disk_is_shared_as_fairly_as_ram)
{
	start(8 * PAGE, 20 * PAGE);
	put_many((struct block){.size = 100, .tenant = 1, .durable = true}, 15);
	put_many((struct block){.size = 100, .durable = true}, 40);
	rig_start(&rig);
	cr_assert_eq(count_held(theirs, 15), 10);
	cr_assert_eq(count_held(ours, 40), 10);
}

Test(tenants, one_that_is_listed_twice_is_served)
{
	struct store_tenant_limits twice[] = {{.owner = rig_owner(0, 1)},
	                                      {.owner = rig_owner(0, 1)}};

	start(MIB, MIB);
	for (int i = 0; i < 2; i++) {
		rig_set_tenants(&rig, twice, COUNT_OF(twice));
		put_many((struct block){.size = 1, .epoch = 1, .durable = true}, 1);
	}
	cr_assert_eq(rig_count_files(&rig), 1);
}

Test(tenants, a_purge_refuses_the_old_epoch_and_empties_every_tier)
{
	struct block next = {.size = PAGE, .epoch = 1, .version = 1};
	struct store_write *write;
	struct store_pin *pin;
	uint64_t generation;

	start(MIB, MIB);
	put_many((struct block){.size = PAGE, .durable = true}, 5);
	put_many((struct block){.size = PAGE, .tenant = 1, .durable = true}, 1);
	expect(rig_lookup(&rig, ours, &generation), KVY_OK);
	expect(rig_pin(&rig, ours, 0, &pin), KVY_OK);
	expect(rig_reserve(&rig, (struct block){9, .size = 1}, &write), KVY_OK);

	limit_first_tenant((struct store_tenant_limits){.owner.epoch = 1});
	cr_assert_eq(rig_count_files(&rig), 1);
	cr_assert_eq(store_usage(rig.store).blocks, 1);
	expect(rig_commit(&rig, (struct block){9, .size = 1}, write, NULL), KVY_UNAUTHORIZED);
	expect(rig_get(&rig, ours, generation), KVY_UNAUTHORIZED);
	expect(rig_put(&rig, ours, NULL), KVY_UNAUTHORIZED);
	expect(rig_get(&rig, next, generation), KVY_MISS_ABSENT);
	put_many(next, 1);
	expect(rig_get(&rig, next, 0), KVY_OK);
	cr_assert(rig_matches(pin, ours));
	store_release(rig.store, pin);
	cr_assert_eq(store_usage(rig.store).ram_bytes, 2 * PAGE);
}

Test(tenants, a_store_that_missed_a_purge_and_a_removal_serves_neither)
{
	start(MIB, MIB);
	for (uint8_t tenant = 0; tenant < 3; tenant++)
		put_many((struct block){.size = PAGE, .tenant = tenant, .durable = true}, 2);
	rig_open(&rig);
	cr_assert_eq(store_usage(rig.store).blocks, 6);
	expect(rig_get(&rig, theirs, 0), KVY_UNAUTHORIZED);
	cr_assert_eq(rig_tier(&rig, theirs), TIER_NONE);

	limit_first_tenant((struct store_tenant_limits){.owner.epoch = 1});
	cr_assert_eq(rig_count_files(&rig), 2);
	cr_assert_eq(store_usage(rig.store).blocks, 2);
	expect(rig_get(&rig, theirs, 0), KVY_OK);
	expect(rig_get(&rig, (struct block){.epoch = 1}, 0), KVY_MISS_ABSENT);
}

Test(tenants, a_purge_is_not_confirmed_while_its_files_cannot_be_removed)
{
	struct store_tenant_limits other = {.owner = rig_owner(1, 0)};

	start(MIB, MIB);
	put_many((struct block){.size = PAGE, .durable = true}, 1);
	fault_arm(CALL_UNLINKAT, 0, INT_MAX, EROFS);
	store_set_tenants(rig.store, ++rig.revision, &other, 1);
	/* This is queued behind the attempt. */
	put_many((struct block){.size = PAGE, .tenant = 1, .durable = true}, 1);
	cr_assert_lt(store_tenants_settled(rig.store), rig.revision);
	faults_clear();
	AWAIT(store_tenants_settled(rig.store) == rig.revision);
	cr_assert_eq(rig_count_files(&rig), 1);
}

Test(tenants, a_purge_removes_the_files_of_a_disk_tier_that_is_turned_off)
{
	start(MIB, MIB);
	for (uint8_t tenant = 0; tenant < 2; tenant++)
		put_many((struct block){.size = PAGE, .tenant = tenant, .durable = true}, 2);
	start(MIB, 0);
	cr_assert_eq(rig_count_files(&rig), 4);
	limit_first_tenant((struct store_tenant_limits){.owner.epoch = 1});
	cr_assert_eq(rig_count_files(&rig), 2);
	start(MIB, MIB);
	expect(rig_get(&rig, theirs, 0), KVY_OK);
}

Test(tenants, claims_that_keep_another_from_its_share_are_held_to_a_share)
{
	const struct store_owner first = rig_owner(0, 0);
	struct block whole = {.size = 8 * PAGE};
	struct store_write *write;

	start(8 * PAGE, 0);
	expect(rig_reserve(&rig, whole, &write), KVY_OK);
	expect(rig_put(&rig, (struct block){.size = 5 * PAGE, .tenant = 1}, NULL), KVY_NO_SPACE);
	cr_assert_not(store_is_overdrawn(rig.store, &first), "the other wanted more than a share");
	expect(rig_put(&rig, theirs, NULL), KVY_NO_SPACE);
	cr_assert(store_is_overdrawn(rig.store, &first));
	store_abort(rig.store, write);
	cr_assert_not(store_is_overdrawn(rig.store, &first));

	expect(rig_reserve(&rig, whole, &write), KVY_NO_SPACE);
	expect(rig_reserve(&rig, (struct block){.size = 4 * PAGE}, &write), KVY_OK);
	put_many(theirs, 4);
	cr_assert_eq(count_held(theirs, 4), 4);
	store_abort(rig.store, write);

	rig_set_tenants(&rig, &(struct store_tenant_limits){.owner = first}, 1);
	put_many(whole, 1);
}

Test(tenants, two_that_reserve_nearly_all_ram_give_way_to_a_third)
{
	const struct store_owner owners[] = {rig_owner(0, 0), rig_owner(1, 0)};
	struct store_write *writes[2];

	start(12 * PAGE, 0);
	expect(rig_reserve(&rig, (struct block){.size = 8 * PAGE}, &writes[0]), KVY_OK);
	expect(rig_reserve(&rig, (struct block){.size = 3 * PAGE, .tenant = 1}, &writes[1]),
	       KVY_OK);
	put_many((struct block){.size = PAGE, .tenant = 2}, 1);
	cr_assert_not(store_is_overdrawn(rig.store, &owners[0]), "nobody has lacked room yet");
	put_many((struct block){1, .size = PAGE, .tenant = 2}, 1);
	cr_assert(store_is_overdrawn(rig.store, &owners[0]), "the third had to evict its own");
	cr_assert_not(store_is_overdrawn(rig.store, &owners[1]));
	store_abort(rig.store, writes[0]);
	store_abort(rig.store, writes[1]);
}

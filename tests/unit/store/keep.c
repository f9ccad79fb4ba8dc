#include "expect.h"
#include "faults.h"
#include "store/internal.h"

#include <errno.h>
#include <limits.h>

#define LENGTH 8

TestSuite(keep, .fini = finish);

static struct block link_of(uint32_t depth)
{
	return (struct block){depth, PAGE, .follows = depth > 0};
}

static void put_chain(uint32_t length)
{
	for (uint32_t depth = 0; depth < length; depth++)
		expect(rig_put(&rig, link_of(depth), NULL), KVY_OK);
}

static struct store_keep *keep_chain(uint32_t length)
{
	const struct store_owner owner = rig_owner(0, 0);
	const struct block_name leaf = rig_name(link_of(length - 1));

	return store_keep(rig.store, &owner, &leaf, 1);
}

static bool holds_chain(uint32_t length)
{
	while (length > 0 && rig_tier(&rig, link_of(length - 1)) != TIER_NONE)
		length--;
	return length == 0;
}

/* Each block is used again, so that it is worth more than the chain. */
static void flood(struct block block)
{
	static uint32_t next = 1000;

	block.size = PAGE;
	for (size_t i = 0; i < 300; i++) {
		block.id = next++;
		AWAIT(rig_put(&rig, block, NULL) == KVY_OK);
		block.id -= i > 0;
		rig_lookup(&rig, block, NULL);
	}
}

Test(keep, outlasts_floods_of_any_tenant_until_it_is_given_up)
{
	start(4 * LENGTH * PAGE, 0);
	put_chain(LENGTH);
	struct store_keep *keep = keep_chain(LENGTH);
	flood((struct block){.tenant = 0});
	flood((struct block){.tenant = 1});
	cr_assert(store_keep_is_whole(rig.store, keep));
	cr_assert(holds_chain(LENGTH));
	store_unkeep(rig.store, keep);
	flood((struct block){.tenant = 0});
	cr_assert_not(holds_chain(LENGTH));
}

/* The second tenant holds less than a third, which would be its share of the whole. */
static void expect_room_for_a_third_tenant(bool durable)
{
	put_chain(LENGTH);
	struct store_keep *keep = keep_chain(LENGTH);
	if (durable)
		AWAIT(rig_count_files(&rig) == LENGTH);
	for (uint32_t id = 100; id < 100 + LENGTH; id++)
		expect(rig_put(&rig, (struct block){id, PAGE, .tenant = 1, .durable = durable},
		               NULL),
		       KVY_OK);
	expect(rig_put(&rig, (struct block){200, PAGE, .tenant = 2, .durable = durable}, NULL),
	       KVY_OK);
	cr_assert(store_keep_is_whole(rig.store, keep));
	store_unkeep(rig.store, keep);
}

Test(keep, does_not_shut_a_new_tenant_out_of_ram)
{
	start((LENGTH + 2) * PAGE, 0);
	expect_room_for_a_third_tenant(false);
}

Test(keep, does_not_shut_a_new_tenant_out_of_the_disk)
{
	start(8 * LENGTH * PAGE, (LENGTH + 2) * record_footprint(PAGE));
	expect_room_for_a_third_tenant(true);
}

Test(keep, a_block_stays_while_any_of_its_keepers_is_left)
{
	start(4 * LENGTH * PAGE, 0);
	put_chain(LENGTH);
	struct store_keep *longer = keep_chain(LENGTH), *shorter = keep_chain(LENGTH / 2);
	store_unkeep(rig.store, longer);
	flood((struct block){0});
	cr_assert(holds_chain(LENGTH / 2));
	cr_assert_not(holds_chain(LENGTH / 2 + 1));
	store_unkeep(rig.store, shorter);
}

Test(keep, a_quota_takes_the_tenants_other_blocks_and_then_refuses)
{
	struct store_tenant_limits limits = {rig_owner(0, 0), .max_bytes = (LENGTH + 2) * PAGE};

	start(100 * PAGE, 0);
	rig_set_tenants(&rig, &limits, 1);
	put_chain(LENGTH);
	struct store_keep *keep = keep_chain(LENGTH);
	flood((struct block){0});
	expect(rig_put(&rig, (struct block){500, .size = 3 * PAGE}, NULL), KVY_QUOTA_EXCEEDED);
	cr_assert(holds_chain(LENGTH));
	store_unkeep(rig.store, keep);
}

Test(keep, leaves_ram_for_the_disk_and_stays_there)
{
	start(2 * LENGTH * PAGE, 16 * LENGTH * PAGE);
	put_chain(LENGTH);
	struct store_keep *keep = keep_chain(LENGTH);
	AWAIT(rig_count_files(&rig) == LENGTH);
	flood((struct block){.durable = true});
	cr_assert_eq(rig_tier(&rig, link_of(LENGTH - 1)), TIER_DISK);
	for (uint32_t depth = 0; depth < LENGTH; depth++)
		expect(rig_get(&rig, link_of(depth), 0), KVY_OK);
	store_unkeep(rig.store, keep);
}

Test(keep, does_not_take_over_ram_when_the_disk_fails)
{
	start(LENGTH * PAGE, MIB);
	fault_arm(CALL_WRITEV, 0, INT_MAX, EIO);
	put_chain(LENGTH);
	struct store_keep *keep = keep_chain(LENGTH);
	AWAIT(rig_put(&rig, (struct block){500, .size = PAGE}, NULL) == KVY_OK);
	cr_assert_not(store_keep_is_whole(rig.store, keep));
	store_unkeep(rig.store, keep);
}

Test(keep, needs_every_ancestor_and_notices_a_loss)
{
	start(4 * LENGTH * PAGE, 0);
	put_chain(LENGTH);
	struct store_keep *keep = keep_chain(LENGTH), *shorter = keep_chain(2);
	cr_assert_null(keep_chain(LENGTH + 1));
	expect(rig_invalidate(&rig, link_of(2)), KVY_OK);
	cr_assert_not(store_keep_is_whole(rig.store, keep));
	cr_assert(store_keep_is_whole(rig.store, shorter));
	cr_assert_null(keep_chain(LENGTH));
	store_unkeep(rig.store, keep);
	store_unkeep(rig.store, shorter);
}

Test(keep, a_purge_removes_it)
{
	start(4 * LENGTH * PAGE, 0);
	put_chain(LENGTH);
	struct store_keep *keep = keep_chain(LENGTH);
	rig_set_tenants(&rig, &(struct store_tenant_limits){.owner = rig_owner(0, 1)}, 1);
	cr_assert_eq(store_usage(rig.store).blocks, 0);
	cr_assert_not(store_keep_is_whole(rig.store, keep));
	store_unkeep(rig.store, keep);
}
